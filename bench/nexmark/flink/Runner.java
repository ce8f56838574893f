import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.flink.api.common.JobID;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.CloseableIterator;

/**
 * Keeps a Flink cluster up in this process, and runs a job for each line of standard input. The arguments are the
 * cluster's settings, as KEY=VALUE.
 *
 * <p>A line has these fields between tabs: a file of SQL statements that ends with a query; a CSV file for the query's
 * final rows, or nothing to send them to a blackhole; and the job's own settings. The reply is a line of "done" and,
 * for a blackhole, the milliseconds that Flink says the job ran. A table named `folders` takes the blackhole's
 * place if the statements declare one.
 */
public class Runner {
    private static final String LOOPBACK = "127.0.0.1";
    private static final String[] ADDRESSES = {
        "jobmanager.bind-host", "jobmanager.rpc.address", "rest.address", "rest.bind-address", "taskmanager.bind-host",
        "taskmanager.host"
    };

    public static void main(String[] arguments) {
        try {
            serve(withSettings(new Configuration(), arguments, 0));
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
        // Flink's clients leave threads behind.
        System.exit(0);
    }

    private static void serve(Configuration settings) throws Exception {
        for (String address : ADDRESSES) {
            settings.setString(address, LOOPBACK);
        }
        settings.setString("rest.bind-port", "0");
        int slots = Integer.parseInt(settings.getString("parallelism.default", "1"));
        MiniClusterConfiguration shape = new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .setNumSlotsPerTaskManager(slots)
                .build();
        try (MiniCluster cluster = new MiniCluster(shape)) {
            cluster.start();
            Configuration client = new Configuration(settings);
            client.setString("execution.target", "remote");
            client.setString("rest.port", String.valueOf(cluster.getRestAddress().get().getPort()));
            BufferedReader requests = new BufferedReader(new InputStreamReader(System.in));
            for (String request = requests.readLine(); request != null; request = requests.readLine()) {
                String[] fields = request.split("\t", -1);
                String script = Files.readString(Path.of(fields[0]));
                Table query = prepare(withSettings(client, fields, 2), script);
                if (fields[1].isEmpty()) {
                    System.out.println("done " + time(cluster, query, script.contains("CREATE TABLE folders ")));
                } else {
                    writeFinalRows(query, Path.of(fields[1]));
                    System.out.println("done");
                }
            }
        }
    }

    private static Configuration withSettings(Configuration base, String[] pairs, int first) {
        Configuration settings = new Configuration(base);
        for (int i = first; i < pairs.length; i++) {
            String[] pair = pairs[i].split("=", 2);
            settings.setString(pair[0], pair[1]);
        }
        return settings;
    }

    private static Table prepare(Configuration settings, String script) {
        TableEnvironment tables = TableEnvironment.create(
                EnvironmentSettings.newInstance().inStreamingMode().withConfiguration(settings).build());
        tables.createTemporarySystemFunction("side_input", SideInput.class);
        String[] statements = script.split(";\n");
        for (int i = 0; i < statements.length - 1; i++) {
            tables.executeSql(statements[i]);
        }
        return tables.sqlQuery(statements[statements.length - 1]);
    }

    /** Planning and submitting the job are not part of its time, and nor is the garbage of the job before. */
    private static long time(MiniCluster cluster, Table query, boolean hasFolders) throws Exception {
        System.gc();
        TableDescriptor blackhole = TableDescriptor.forConnector("blackhole").build();
        TableResult insert = hasFolders ? query.executeInsert("folders") : query.executeInsert(blackhole);
        JobID job = insert.getJobClient().get().getJobID();
        return cluster.requestJobResult(job).get().toJobExecutionResult(Runner.class.getClassLoader()).getNetRuntime();
    }

    /** Writes the rows that are left when every retraction has been applied. */
    private static void writeFinalRows(Table query, Path out) throws Exception {
        Map<String, Integer> counts = new HashMap<>();
        try (CloseableIterator<Row> changes = query.execute().collect()) {
            while (changes.hasNext()) {
                Row row = changes.next();
                StringJoiner line = new StringJoiner(",");
                for (int i = 0; i < row.getArity(); i++) {
                    line.add(String.valueOf(row.getField(i)));
                }
                boolean adds = row.getKind() == RowKind.INSERT || row.getKind() == RowKind.UPDATE_AFTER;
                counts.merge(line.toString(), adds ? 1 : -1, Integer::sum);
            }
        }
        StringBuilder text = new StringBuilder(String.join(",", query.getResolvedSchema().getColumnNames()) + "\n");
        counts.forEach((line, count) -> text.append((line + "\n").repeat(count)));
        Files.writeString(out, text);
    }

    /** Looks a key up in a CSV file of keys and labels, which is read once. */
    public static class SideInput extends ScalarFunction {
        private transient Map<Long, String> labels;

        public String eval(String path, Long key) throws Exception {
            if (labels == null) {
                labels = new HashMap<>();
                for (String line : Files.readAllLines(Path.of(path))) {
                    String[] fields = line.split(",");
                    labels.put(Long.valueOf(fields[0]), fields[1]);
                }
            }
            return labels.get(key);
        }
    }
}
