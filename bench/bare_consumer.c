// Reads every partition of a topic to its end, discards the messages, and prints their count and bytes.
//
//   bare_consumer TOPIC PARTITIONS [SETTING VALUE]...
//
// It is linked to the librdkafka in Python's confluent-kafka, which comes without rdkafka.h. Hence the declarations.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { CONSUMER = 1, PARTITION_EOF = -191, PATIENCE_MS = 30000 };

// The first fields of rd_kafka_message_t.
struct message {
    int error;
    void *topic;
    int32_t partition;
    void *payload;
    size_t len;
};

void *rd_kafka_conf_new(void);
int rd_kafka_conf_set(void *conf, const char *name, const char *value, char *error, size_t error_size);
void *rd_kafka_new(int type, void *conf, char *error, size_t error_size);
int rd_kafka_poll_set_consumer(void *client);
void *rd_kafka_topic_partition_list_new(int size);
void *rd_kafka_topic_partition_list_add(void *list, const char *topic, int32_t partition);
int rd_kafka_topic_partition_list_set_offset(void *list, const char *topic, int32_t partition, int64_t offset);
int rd_kafka_assign(void *client, const void *list);
struct message *rd_kafka_consumer_poll(void *client, int timeout_ms);
void rd_kafka_message_destroy(struct message *message);
const char *rd_kafka_err2str(int error);

static void fail(const char *why) {
    fprintf(stderr, "bare_consumer: %s\n", why);
    _Exit(1);
}

static void *new_client(char **settings) {
    char error[512];
    void *conf = rd_kafka_conf_new();
    for (; *settings; settings += 2)
        if (rd_kafka_conf_set(conf, settings[0], settings[1], error, sizeof error)) fail(error);
    void *client = rd_kafka_new(CONSUMER, conf, error, sizeof error);
    if (!client) fail(error);
    rd_kafka_poll_set_consumer(client);
    return client;
}

static void assign(void *client, const char *topic, int partitions) {
    void *list = rd_kafka_topic_partition_list_new(partitions);
    for (int partition = 0; partition < partitions; partition++) {
        rd_kafka_topic_partition_list_add(list, topic, partition);
        rd_kafka_topic_partition_list_set_offset(list, topic, partition, 0);
    }
    int error = rd_kafka_assign(client, list);
    if (error) fail(rd_kafka_err2str(error));
}

int main(int argc, char **argv) {
    if (argc < 3 || argc % 2 == 0) fail("usage: bare_consumer TOPIC PARTITIONS [SETTING VALUE]...");
    int unfinished = atoi(argv[2]);
    void *client = new_client(argv + 3);
    assign(client, argv[1], unfinished);
    size_t messages = 0, bytes = 0;
    while (unfinished > 0) {
        struct message *message = rd_kafka_consumer_poll(client, PATIENCE_MS);
        if (!message) fail("the broker does not answer");
        if (message->error == PARTITION_EOF) {
            unfinished--;
        } else if (message->error) {
            fail(rd_kafka_err2str(message->error));
        } else {
            messages++;
            bytes += message->len;
        }
        rd_kafka_message_destroy(message);
    }
    printf("{\"messages\": %zu, \"bytes\": %zu}\n", messages, bytes);
    fflush(stdout);
    // Closing the client is no part of reading.
    _Exit(0);
}
