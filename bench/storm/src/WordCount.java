import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.apache.storm.Config;
import org.apache.storm.LocalCluster;
import org.apache.storm.LocalDRPC;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.trident.TridentState;
import org.apache.storm.trident.TridentTopology;
import org.apache.storm.trident.operation.TridentCollector;
import org.apache.storm.trident.operation.builtin.Count;
import org.apache.storm.trident.operation.builtin.MapGet;
import org.apache.storm.trident.spout.IBatchSpout;
import org.apache.storm.trident.testing.MemoryMapState;
import org.apache.storm.trident.testing.Split;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;

/**
 * Counts words in a LocalCluster, from lines that are already in memory. It prints "result SECONDS COUNT": the time from
 * the commit of the last warm-up batch to that of the last batch, and the count of one word.
 *
 * <p>Arguments: FILE LINES WARM_UP_LINES BATCH_LINES PARALLELISM BATCHES_IN_FLIGHT WORD
 */
public final class WordCount {
    // The cluster runs in this process, so its spout can share these.
    static List<String> lines;
    static int warmUpLines;
    static int batchLines;
    static volatile long start;
    static volatile long end;
    static final CountDownLatch done = new CountDownLatch(1);

    static final class Lines implements IBatchSpout {
        @Override
        public void emitBatch(long txid, TridentCollector collector) {
            for (long line = (txid - 1) * batchLines; line < Math.min(txid * batchLines, lines.size()); line++) {
                collector.emit(new Values(lines.get((int) line)));
            }
        }

        @Override
        public void ack(long txid) {
            if (txid * batchLines == warmUpLines) {
                start = System.nanoTime();
            } else if (txid * batchLines == lines.size()) {
                end = System.nanoTime();
                done.countDown();
            }
        }

        @Override
        public Fields getOutputFields() {
            return new Fields("line");
        }

        @Override
        public Map<String, Object> getComponentConfiguration() {
            return Map.of(Config.TOPOLOGY_MAX_TASK_PARALLELISM, 1);
        }

        @Override
        public void open(Map<String, Object> conf, TopologyContext context) {}

        @Override
        public void close() {}
    }

    static Config tuned(int batchesInFlight) {
        Config config = new Config();
        config.setMaxSpoutPending(batchesInFlight);
        config.setMessageTimeoutSecs(600);
        // By default a batch starts at most twice a second, and tuples travel one by one.
        config.put(Config.TOPOLOGY_TRIDENT_BATCH_EMIT_INTERVAL_MILLIS, 1);
        config.put(Config.TOPOLOGY_PRODUCER_BATCH_SIZE, 1000);
        config.put(Config.TOPOLOGY_STATS_SAMPLE_RATE, 0.001);
        config.put(Config.TOPOLOGY_DISABLE_LOADAWARE_MESSAGING, true);
        return config;
    }

    public static void main(String[] args) throws Exception {
        try (var text = Files.lines(Path.of(args[0]))) {
            lines = text.limit(Integer.parseInt(args[1])).toList();
        }
        warmUpLines = Integer.parseInt(args[2]);
        batchLines = Integer.parseInt(args[3]);
        int parallelism = Integer.parseInt(args[4]);

        LocalCluster cluster = new LocalCluster();
        LocalDRPC drpc = new LocalDRPC();
        TridentTopology topology = new TridentTopology();
        var source = topology.newStream("lines", new Lines());
        TridentState counts = (parallelism == 1 ? source : source.shuffle())
                .each(new Fields("line"), new Split(), new Fields("word"))
                .parallelismHint(parallelism)
                .groupBy(new Fields("word"))
                .persistentAggregate(new MemoryMapState.Factory(), new Count(), new Fields("count"))
                .parallelismHint(parallelism);
        topology.newDRPCStream("count", drpc)
                .groupBy(new Fields("args"))
                .stateQuery(counts, new Fields("args"), new MapGet(), new Fields("count"))
                .project(new Fields("count"));
        cluster.submitTopology("word-count", tuned(Integer.parseInt(args[5])), topology.build());

        done.await();
        String count = drpc.execute("count", args[6]).replaceAll("\\D", "");
        System.out.println("result " + (end - start) / 1e9 + " " + count);
        // Shutting a LocalCluster down takes many seconds, and it holds nothing worth keeping.
        Runtime.getRuntime().halt(0);
    }
}
