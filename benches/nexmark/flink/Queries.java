import java.nio.file.Path;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;

/** The queries of queries.rs. Each declares only the fields that it needs, so that no other is parsed. */
final class Queries {
    private static final String TIME = ", date_time BIGINT, t AS TO_TIMESTAMP_LTZ(date_time, 3),"
            + " WATERMARK FOR t AS t - INTERVAL '0.001' SECOND";

    private final StreamTableEnvironment tables;
    private final Path files;
    private final long closedByMillis;

    Queries(StreamTableEnvironment tables, Path files, long closedByMillis) {
        this.tables = tables;
        this.files = files;
        this.closedByMillis = closedByMillis;
    }

    private void declare(String kind, String fields) {
        String path = files.resolve(kind).toString().replace("'", "''");
        tables.executeSql("CREATE TABLE %s (%s) WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = '%s')"
                .formatted(kind, fields, path));
    }

    Table named(String name) {
        return tables.sqlQuery(switch (name) {
            case "q1" -> {
                declare("bid", "auction BIGINT, bidder BIGINT, price BIGINT, date_time BIGINT, extra STRING");
                yield "SELECT auction, bidder, price * 908 / 1000, date_time, extra FROM bid";
            }
            case "q2" -> {
                declare("bid", "auction BIGINT, price BIGINT");
                yield "SELECT auction, price FROM bid WHERE MOD(auction, 123) = 0";
            }
            case "q3" -> {
                declare("person", "id BIGINT, name STRING, city STRING, state STRING");
                declare("auction", "id BIGINT, seller BIGINT, category BIGINT");
                yield """
                    SELECT name, city, state, auction.id FROM auction JOIN person ON seller = person.id
                    WHERE category = 10 AND state IN ('or', 'id', 'ca')""";
            }
            case "q4" -> {
                declareClosingPrices();
                yield "SELECT f0, AVG(f1) FROM closing_price GROUP BY f0";
            }
            // Ranking counts the bids once, where a join with their maximum would need a second pass.
            case "q5" -> {
                declare("bid", "auction BIGINT" + TIME);
                yield """
                    SELECT window_end, auction, bids FROM (
                      SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY bids DESC, auction) AS place
                      FROM (
                        SELECT window_start, window_end, auction, COUNT(*) AS bids
                        FROM HOP(TABLE bid, DESCRIPTOR(t), INTERVAL '2' SECOND, INTERVAL '10' SECOND)
                        GROUP BY window_start, window_end, auction))
                    WHERE place = 1""";
            }
            // With price and auction in one number, each reader can take the maximum of its own bids first.
            case "q7" -> {
                declare("bid", "auction BIGINT, price BIGINT" + TIME);
                yield """
                    SELECT window_end, MOD(best, 4294967296), best / 4294967296 FROM (
                      SELECT window_end, MAX(price * 4294967296 + auction) AS best
                      FROM TUMBLE(TABLE bid, DESCRIPTOR(t), INTERVAL '10' SECOND)
                      GROUP BY window_start, window_end)""";
            }
            case "q8" -> {
                declare("person", "id BIGINT, name STRING" + TIME);
                declare("auction", "seller BIGINT" + TIME);
                yield """
                    SELECT people.window_end, id, name
                    FROM (SELECT * FROM TUMBLE(TABLE person, DESCRIPTOR(t), INTERVAL '10' SECOND)) AS people
                    JOIN (
                      SELECT window_start, window_end, seller
                      FROM TUMBLE(TABLE auction, DESCRIPTOR(t), INTERVAL '10' SECOND)
                      GROUP BY window_start, window_end, seller) AS sellers
                    ON id = seller AND people.window_start = sellers.window_start
                      AND people.window_end = sellers.window_end""";
            }
            case "q11" -> {
                declare("bid", "bidder BIGINT" + TIME);
                yield """
                    SELECT bidder, COUNT(*), SESSION_START(t, INTERVAL '10' SECOND), SESSION_END(t, INTERVAL '10' SECOND)
                    FROM bid GROUP BY bidder, SESSION(t, INTERVAL '10' SECOND)""";
            }
            default -> throw new IllegalArgumentException("there is no query " + name);
        });
    }

    /** A process function is faster than a join in SQL, which keeps every bid. */
    private void declareClosingPrices() {
        declare("auction", "id BIGINT, category BIGINT, expires BIGINT" + TIME);
        declare("bid", "auction BIGINT, price BIGINT" + TIME);
        Table offers = tables.sqlQuery("""
            SELECT id, date_time, category, expires FROM auction WHERE expires < %d
            UNION ALL SELECT auction, date_time, price, CAST(0 AS BIGINT) FROM bid""".formatted(closedByMillis));
        tables.createTemporaryView("closing_price", tables.toDataStream(offers)
                .keyBy(offer -> offer.<Long>getFieldAs(0), Types.LONG)
                .process(new ClosingPrices()));
    }
}
