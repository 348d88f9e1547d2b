import java.util.Arrays;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.types.Row;
import org.apache.flink.util.Collector;

/**
 * Gives each auction's category and best bid once it expires, as `Sale` in queries.rs does. A row is an
 * auction's id, a time, a price or else a category, and when it expires, which is 0 for a bid.
 */
final class ClosingPrices extends KeyedProcessFunction<Long, Row, Tuple2<Long, Long>> {
    private static final long serialVersionUID = 1;

    // The state is one array, which is the cheapest to copy. Early bids follow these as times and prices.
    private static final int OPENS = 0;
    private static final int EXPIRES = 1;
    private static final int CATEGORY = 2;
    private static final int BEST = 3;
    private static final int EARLY_BIDS = 4;

    private transient ValueState<long[]> state;

    @Override
    public void open(OpenContext context) {
        state = getRuntimeContext().getState(new ValueStateDescriptor<>("sale", long[].class));
    }

    @Override
    public void processElement(Row row, Context context, Collector<Tuple2<Long, Long>> out) throws Exception {
        long time = row.<Long>getFieldAs(1);
        long priceOrCategory = row.<Long>getFieldAs(2);
        long expires = row.<Long>getFieldAs(3);
        long[] stored = state.value();
        long[] sale = stored == null ? new long[] {0, 0, 0, -1} : stored;
        if (expires > 0) {
            long[] opened = {time, expires, priceOrCategory, -1};
            for (int index = EARLY_BIDS; index < sale.length; index += 2) {
                raise(opened, sale[index], sale[index + 1]);
            }
            state.update(opened);
            context.timerService().registerEventTimeTimer(expires);
        } else if (sale[EXPIRES] == 0) {
            long[] longer = Arrays.copyOf(sale, sale.length + 2);
            longer[sale.length] = time;
            longer[sale.length + 1] = priceOrCategory;
            state.update(longer);
        } else if (raise(sale, time, priceOrCategory)) {
            state.update(sale);
        }
    }

    private static boolean raise(long[] sale, long time, long price) {
        boolean isBetter = sale[OPENS] <= time && time <= sale[EXPIRES] && price > sale[BEST];
        if (isBetter) {
            sale[BEST] = price;
        }
        return isBetter;
    }

    /** The state stays, so that the bids which come after the end are not kept as early ones. */
    @Override
    public void onTimer(long time, OnTimerContext context, Collector<Tuple2<Long, Long>> out) throws Exception {
        long[] sale = state.value();
        if (sale[BEST] >= 0) {
            out.collect(Tuple2.of(sale[CATEGORY], sale[BEST]));
        }
    }
}
