import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;

/**
 * Runs a query for each line of its input, and replies with a line. "time q2" gives the job's
 * milliseconds, and "answer q2" the digest of its rows.
 */
final class Nexmark {
    private Nexmark() {}

    /** Its arguments are the folder of the events, the parallelism, and the time by which auctions close. */
    public static void main(String[] arguments) throws Exception {
        Path files = Path.of(arguments[0]);
        BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = commands.readLine(); line != null; line = commands.readLine()) {
            String[] verbAndQuery = line.split(" ");
            StreamExecutionEnvironment jobs =
                    StreamExecutionEnvironment.getExecutionEnvironment(settings(files, arguments[1]));
            StreamTableEnvironment tables = StreamTableEnvironment.create(jobs);
            Table rows = new Queries(tables, files, Long.parseLong(arguments[2])).named(verbAndQuery[1]);
            if (verbAndQuery[0].equals("time")) {
                System.out.println(millisToDiscard(rows));
            } else {
                tables.toChangelogStream(rows).map(Answer::add).sinkTo(new DiscardingSink<>());
                jobs.execute();
                System.out.println(Answer.takeAsJson());
            }
        }
        System.exit(0);
    }

    private static long millisToDiscard(Table rows) throws Exception {
        TableResult job = rows.executeInsert(TableDescriptor.forConnector("blackhole").build());
        return job.getJobClient().orElseThrow().getJobExecutionResult().get().getNetRuntime();
    }

    /** Mini-batches are left off, since no query here is faster with them. */
    private static Configuration settings(Path files, String parallelism) {
        return Configuration.fromMap(Map.ofEntries(
                Map.entry("parallelism.default", parallelism),
                Map.entry("execution.checkpointing.interval", "1s"),
                Map.entry("execution.checkpointing.dir", files.resolve("checkpoints").toUri().toString()),
                Map.entry("restart-strategy.type", "none"),
                Map.entry("pipeline.object-reuse", "true"),
                Map.entry("table.local-time-zone", "UTC"),
                Map.entry("rest.bind-address", "127.0.0.1"),
                Map.entry("jobmanager.bind-host", "127.0.0.1"),
                Map.entry("taskmanager.bind-host", "127.0.0.1")));
    }
}
