import java.nio.charset.StandardCharsets;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.StringJoiner;
import java.util.concurrent.atomic.LongAdder;
import java.util.zip.CRC32;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;

/** The digest that answer.rs describes. The whole cluster is in this JVM, so it can be static. */
final class Answer {
    private static final LongAdder ROWS = new LongAdder();
    private static final LongAdder CHECKSUMS = new LongAdder();

    private Answer() {}

    static int add(Row row) {
        StringJoiner fields = new StringJoiner(",");
        for (int index = 0; index < row.getArity(); index++) {
            Object field = row.getField(index);
            boolean isTime = field instanceof LocalDateTime;
            fields.add(String.valueOf(isTime ? ((LocalDateTime) field).toInstant(ZoneOffset.UTC).toEpochMilli() : field));
        }
        CRC32 checksum = new CRC32();
        checksum.update(fields.toString().getBytes(StandardCharsets.UTF_8));
        int sign = row.getKind() == RowKind.INSERT || row.getKind() == RowKind.UPDATE_AFTER ? 1 : -1;
        ROWS.add(sign);
        CHECKSUMS.add(sign * checksum.getValue());
        return sign;
    }

    static String takeAsJson() {
        return "[" + ROWS.sumThenReset() + "," + CHECKSUMS.sumThenReset() + "]";
    }
}
