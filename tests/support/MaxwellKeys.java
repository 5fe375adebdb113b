import com.zendesk.maxwell.MaxwellContext;
import com.zendesk.maxwell.producer.AbstractProducer;
import com.zendesk.maxwell.producer.FileProducer;
import com.zendesk.maxwell.producer.ProducerFactory;
import com.zendesk.maxwell.producer.partitioners.MaxwellKafkaPartitioner;
import com.zendesk.maxwell.row.RowMap;
import java.io.FileWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.StringJoiner;

/** Maxwell's file producer. It also writes to OUTPUT.keys the keys and partitions that the Kafka producer would use. */
public class MaxwellKeys implements ProducerFactory {
    public AbstractProducer createProducer(MaxwellContext context) {
        try {
            String path = context.getConfig().outputFile;
            var keys = new FileWriter(path + ".keys");
            return new FileProducer(context, path) {
                public void push(RowMap row) throws Exception {
                    if (row.getDatabase().startsWith("keyed")) {
                        keys.append(line(row)).flush();
                    }
                    super.push(row);
                }
            };
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static String line(RowMap row) throws IOException {
        var line = new StringJoiner("\t", "", "\n");
        line.add(row.pkToJson(RowMap.KeyFormat.HASH)).add(row.pkToJson(RowMap.KeyFormat.ARRAY));
        for (String by : List.of("primary_key", "table", "database")) {
            var partitioner = new MaxwellKafkaPartitioner("default", by, null, "database");
            line.add("" + partitioner.kafkaPartition(row, Integer.getInteger("partitions")));
        }
        return line.toString();
    }
}
