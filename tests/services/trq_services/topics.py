"""Makes, fills and reads topics, with clients other than trq."""

import json
import secrets
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewPartitions, NewTopic

from .kafka import Kafka, java
from .system import HarnessError, wait_for

PATIENCE = 60
END_MARK = "end of the topic"


@dataclass(frozen=True)
class Record:
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None


class Topic:
    """A new topic, unless one has this `name` already. `settings` are Kafka's, such as `cleanup.policy`."""

    def __init__(
        self, kafka: Kafka, partitions: int = 1, settings: dict[str, str] | None = None, name: str | None = None
    ) -> None:
        self.kafka, self.partitions, self.name = kafka, partitions, name or f"topic-{secrets.token_hex(4)}"
        admin = AdminClient(self.client_settings())
        if name is None or name not in admin.list_topics(timeout=PATIENCE).topics:
            admin.create_topics([NewTopic(self.name, partitions, config=settings or {})])[self.name].result(PATIENCE)
        self.wait_for_partitions(admin)

    def client_settings(self) -> dict[str, Any]:
        return {"bootstrap.servers": self.kafka.brokers, "reconnect.backoff.max.ms": 500, "log_level": 2}

    def wait_for_partitions(self, admin: AdminClient) -> None:
        def are_led() -> bool:
            partitions = admin.list_topics(self.name, PATIENCE).topics[self.name].partitions
            return sum(partition.leader >= 0 for partition in partitions.values()) == self.partitions

        wait_for(f"the partitions of {self.name}", are_led)

    def add_partition(self) -> None:
        self.partitions += 1
        admin = AdminClient(self.client_settings())
        admin.create_partitions([NewPartitions(self.name, self.partitions)])[self.name].result(PATIENCE)
        self.wait_for_partitions(admin)

    def recreate(self) -> None:
        """Deletes the topic, and makes an empty one of the same name."""
        admin = AdminClient(self.client_settings())
        admin.delete_topics([self.name])[self.name].result(PATIENCE)
        wait_for(f"the end of {self.name}", lambda: self.name not in admin.list_topics(timeout=PATIENCE).topics)
        admin.create_topics([NewTopic(self.name, self.partitions)])[self.name].result(PATIENCE)
        self.wait_for_partitions(admin)

    def delete_before(self, offset: int, partition: int = 0) -> None:
        admin = AdminClient(self.client_settings())
        for deletion in admin.delete_records([TopicPartition(self.name, partition, offset)]).values():
            deletion.result(PATIENCE)

    def writer(self, settings: dict[str, Any] | None = None) -> "Writer":
        return Writer(self, settings or {})

    def write(self, values: Iterable[Any], partition: int = 0) -> None:
        writer = self.writer()
        for value in values:
            writer.send(value, partition)
        writer.flush()

    def records(self, isolation: str = "read_committed") -> list[Record]:
        """Up to the end, or to the first open transaction, as librdkafka reads them."""
        settings = {"group.id": "tests", "enable.auto.commit": False, "enable.partition.eof": True}
        timing = {"isolation.level": isolation, "fetch.wait.max.ms": 20}
        consumer = Consumer(self.client_settings() | settings | timing)
        unfinished, found, deadline = set(range(self.partitions)), [], time.monotonic() + PATIENCE
        try:
            consumer.assign([TopicPartition(self.name, partition, OFFSET_BEGINNING) for partition in unfinished])
            while unfinished:
                if time.monotonic() > deadline:
                    raise HarnessError(f"found no end of {self.name}")
                if (message := consumer.poll(0.1)) is None:
                    continue
                if (error := message.error()) is None:
                    found.append(
                        Record(message.partition() or 0, message.offset() or 0, message.key(), message.value())
                    )
                elif error.code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(message.partition() or 0)
        finally:
            consumer.close()
        return found

    def rows(self) -> list[Any]:
        return [json.loads(record.value or "null") for record in self.records()]

    def read_by_console_consumer(self) -> list[tuple[str, str]]:
        """The committed keys and values. It appends a mark to each partition, to know when it has read them all."""
        for partition in range(self.partitions):
            self.write([END_MARK.encode()], partition)
        command = java("org.apache.kafka.tools.consumer.ConsoleConsumer")
        command += ["--bootstrap-server", self.kafka.brokers, "--topic", self.name, "--from-beginning"]
        command += ["--isolation-level", "read_committed", "--property", "print.key=true", "--timeout-ms", "30000"]
        found: list[tuple[str, str]] = []
        marks, log = 0, self.kafka.directory / "console-consumer.log"
        with log.open("wb") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as consumer:
            try:
                for line in consumer.stdout or []:
                    key, _, value = line.decode().removesuffix("\n").partition("\t")
                    if value != END_MARK:
                        found.append((key, value))
                    elif (marks := marks + 1) == self.partitions:
                        return found
            finally:
                consumer.kill()
        raise HarnessError(f"found no end of {self.name}; is a transaction left open?\n{log.read_text()[-2000:]}")


class Writer:
    """An idempotent producer, so that a broker's restart doubles nothing in the input."""

    def __init__(self, topic: Topic, settings: dict[str, Any]) -> None:
        self.topic = topic
        self.failures: list[object] = []
        self.producer = Producer(topic.client_settings() | {"enable.idempotence": True} | settings)
        # Without this a new producer can idle for a second before it asks for the topic's leader and its own id.
        self.producer.list_topics(topic.name, PATIENCE)
        if "transactional.id" in settings:
            self.producer.init_transactions(PATIENCE)

    def send(self, value: Any, partition: int = 0, key: str | None = None, milliseconds: int = 0) -> None:
        """Bytes go as they are, None as a tombstone, and anything else as JSON."""
        payload = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
        self.producer.produce(
            self.topic.name, payload, key, partition=partition, timestamp=milliseconds, on_delivery=self.note
        )
        self.producer.poll(0)

    def note(self, error: object, _message: object) -> None:
        if error:
            self.failures.append(error)

    def flush(self) -> None:
        if self.producer.flush(PATIENCE) or self.failures:
            raise HarnessError(f"messages did not reach {self.topic.name}: {self.failures[:3]}")

    def begin(self, values: Iterable[Any]) -> None:
        """Leaves them in the log, in an open transaction."""
        self.producer.begin_transaction()
        for value in values:
            self.send(value)
        self.flush()

    def commit(self) -> None:
        self.producer.commit_transaction(PATIENCE)

    def abort(self) -> None:
        self.producer.abort_transaction(PATIENCE)
