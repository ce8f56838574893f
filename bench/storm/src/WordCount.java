import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.storm.Config;
import org.apache.storm.LocalCluster;
import org.apache.storm.LocalDRPC;
import org.apache.storm.generated.KillOptions;
import org.apache.storm.generated.StormTopology;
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
 * Counts words in a LocalCluster, from lines that are already in memory, once for each tuning. They share a process, so
 * that it starts and compiles its code only once. Each prints "result SECONDS COUNT...": the time from the commit of the
 * last warm-up batch to that of the last batch, and the counts of some words.
 *
 * <p>Arguments: FILE LINES WARM_UP_LINES WORD,... BATCH_LINES,PARALLELISM,BATCHES_IN_FLIGHT...
 */
public final class WordCount {
    // Storm serializes a spout, but runs it in this process, so it can share these.
    static List<String> lines;
    static int warmUpLines;
    static volatile CompletableFuture<Double> seconds;

    record Tuning(int batchLines, int parallelism, int batchesInFlight) {
        static Tuning parse(String text) {
            String[] parts = text.split(",");
            return new Tuning(Integer.parseInt(parts[0]), Integer.parseInt(parts[1]), Integer.parseInt(parts[2]));
        }
    }

    static final class Lines implements IBatchSpout {
        private final int batchLines;
        private long start;

        Lines(int batchLines) {
            if (warmUpLines % batchLines != 0 || lines.size() % batchLines != 0) {
                throw new IllegalArgumentException("the warm-up and the text must be whole batches of " + batchLines);
            }
            this.batchLines = batchLines;
        }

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
                seconds.complete((System.nanoTime() - start) / 1e9);
            }
        }

        @Override
        public Fields getOutputFields() {
            return new Fields("line");
        }

        @Override
        public Map<String, Object> getComponentConfiguration() {
            // Storm adds to this map.
            return new HashMap<>(Map.of(Config.TOPOLOGY_MAX_TASK_PARALLELISM, 1));
        }

        @Override
        public void open(Map<String, Object> conf, TopologyContext context) {}

        @Override
        public void close() {}
    }

    static Config config(Tuning tuning) {
        Config config = new Config();
        config.setMaxSpoutPending(tuning.batchesInFlight());
        config.setMessageTimeoutSecs(600);
        // By default a batch starts at most twice a second, and tuples travel one by one.
        config.put(Config.TOPOLOGY_TRIDENT_BATCH_EMIT_INTERVAL_MILLIS, 1);
        config.put(Config.TOPOLOGY_PRODUCER_BATCH_SIZE, 1000);
        // A queue must hold every batch in flight: with tuples sent in groups, a topology can stall once one fills.
        config.put(Config.TOPOLOGY_EXECUTOR_RECEIVE_BUFFER_SIZE, 1 << 20);
        config.put(Config.TOPOLOGY_STATS_SAMPLE_RATE, 0.001);
        config.put(Config.TOPOLOGY_DISABLE_LOADAWARE_MESSAGING, true);
        // There are more threads than cores, so one that waits should sleep at once and not spin.
        config.put(Config.TOPOLOGY_BOLT_WAIT_PROGRESSIVE_LEVEL2_COUNT, 0);
        config.put(Config.TOPOLOGY_BACKPRESSURE_WAIT_PROGRESSIVE_LEVEL2_COUNT, 0);
        return config;
    }

    /** Each needs a name of its own, since ZooKeeper keeps a stream's last txid under it. */
    static StormTopology topology(String name, Tuning tuning, LocalDRPC drpc) {
        TridentTopology topology = new TridentTopology();
        var source = topology.newStream(name, new Lines(tuning.batchLines()));
        TridentState counts = (tuning.parallelism() == 1 ? source : source.shuffle())
                .each(new Fields("line"), new Split(), new Fields("word"))
                .parallelismHint(tuning.parallelism())
                .groupBy(new Fields("word"))
                .persistentAggregate(new MemoryMapState.Factory(), new Count(), new Fields("count"))
                .parallelismHint(tuning.parallelism());
        topology.newDRPCStream(name, drpc)
                .groupBy(new Fields("args"))
                .stateQuery(counts, new Fields("args"), new MapGet(), new Fields("count"))
                .project(new Fields("count"));
        return topology.build();
    }

    static void measure(LocalCluster cluster, LocalDRPC drpc, String name, Tuning tuning, String[] words)
            throws Exception {
        seconds = new CompletableFuture<>();
        cluster.submitTopology(name, config(tuning), topology(name, tuning, drpc));
        List<String> result = new ArrayList<>(List.of("result", seconds.get().toString()));
        for (String word : words) {
            // An answer is JSON, such as [[12]].
            result.add(drpc.execute(name, word).replaceAll("[\\[\\]]", ""));
        }
        System.out.println(String.join(" ", result));
        stop(cluster, name);
    }

    /** Waits for the topology's threads to end, so that they take no time from the next. */
    static void stop(LocalCluster cluster, String name) throws Exception {
        KillOptions now = new KillOptions();
        now.set_wait_secs(0);
        cluster.killTopologyWithOpts(name, now);
        while (Thread.getAllStackTraces().keySet().stream().anyMatch(it -> it.getName().contains("-executor["))) {
            Thread.sleep(100);
        }
    }

    static void run(String[] args) throws Exception {
        try (var text = Files.lines(Path.of(args[0]))) {
            lines = text.limit(Integer.parseInt(args[1])).toList();
        }
        warmUpLines = Integer.parseInt(args[2]);
        LocalCluster cluster = new LocalCluster();
        LocalDRPC drpc = new LocalDRPC();
        for (int index = 4; index < args.length; index++) {
            measure(cluster, drpc, "words-" + index, Tuning.parse(args[index]), args[3].split(","));
        }
    }

    public static void main(String[] args) {
        // The cluster's threads would keep the process alive, and shutting it down takes many seconds.
        try {
            run(args);
        } catch (Throwable error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
        Runtime.getRuntime().halt(0);
    }
}
