import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.confluent.connect.avro.AvroConverter;
import io.confluent.kafka.schemaregistry.client.MockSchemaRegistryClient;
import io.debezium.config.Configuration;
import io.debezium.embedded.Transformations;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.header.Header;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.Converter;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;

/** What a Kafka Connect task does with a connector's record: it applies the transforms, and then the converters. */
class DebeziumOutput {
    static final ObjectMapper JSON = new ObjectMapper();

    final String name;
    final MockSchemaRegistryClient registry = new MockSchemaRegistryClient();
    final Transformations transforms;
    final Map<String, Converter> converters = new HashMap<>();
    final Set<String> mocked = new HashSet<>(), writtenSchemas = new HashSet<>();
    final SimpleHeaderConverter headerConverter = new SimpleHeaderConverter();

    DebeziumOutput(String name, JsonNode properties) throws Exception {
        this.name = name;
        Map<String, String> texts = new HashMap<>();
        properties.fields().forEachRemaining(each -> texts.put(each.getKey(), each.getValue().asText()));
        Configuration all = Configuration.from(texts);
        transforms = new Transformations(all);
        for (String part : List.of("key", "value")) {
            Map<String, String> settings = new HashMap<>(all.subset(part + ".converter.", true).asMap());
            Converter converter;
            if ("mock://".equals(settings.get("schema.registry.url"))) {
                mocked.add(part);
                converter = new AvroConverter(registry);
            } else {
                converter = (Converter) Class.forName(texts.get(part + ".converter")).getConstructor().newInstance();
            }
            converter.configure(settings, part.equals("key"));
            converters.put(part, converter);
        }
    }

    static List<DebeziumOutput> allOf(Properties job) throws Exception {
        List<DebeziumOutput> outputs = new ArrayList<>();
        for (Map.Entry<String, JsonNode> each : JSON.readTree(job.getProperty("driver-outputs")).properties()) {
            outputs.add(new DebeziumOutput(each.getKey(), each.getValue()));
        }
        return outputs;
    }

    /** An object with a member for each output, which is null if a transform drops the record. */
    static String line(List<DebeziumOutput> outputs, SourceRecord record) {
        ObjectNode line = JSON.createObjectNode();
        for (DebeziumOutput output : outputs) {
            try {
                line.set(output.name, output.convert(record));
            } catch (Exception error) {
                String text = "" + error;
                for (Throwable cause = error.getCause(); cause != null; cause = cause.getCause()) {
                    text += ": " + cause;
                }
                line.putObject(output.name).put("topic", record.topic()).put("error", text);
            }
        }
        return line.toString();
    }

    ObjectNode convert(SourceRecord original) throws Exception {
        // A transform may add headers to the record that it is given, so each output has a copy.
        SourceRecord record = transforms.transform(original.newRecord(
            original.topic(), original.kafkaPartition(), original.keySchema(), original.key(), original.valueSchema(),
            original.value(), original.timestamp(), original.headers().duplicate()));
        if (record == null) {
            return null;
        }
        ObjectNode out = JSON.createObjectNode().put("topic", record.topic());
        out.put("partition", record.kafkaPartition()).put("timestamp", record.timestamp());
        ArrayNode headers = out.putArray("headers");
        for (Header header : record.headers()) {
            byte[] bytes = headerConverter.fromConnectHeader(record.topic(), header.key(), header.schema(), header.value());
            headers.addArray().add(header.key()).add(bytes);
        }
        put(out, "key", record.topic(), record.keySchema(), record.key());
        put(out, "value", record.topic(), record.valueSchema(), record.value());
        out.path("schemas").fieldNames().forEachRemaining(writtenSchemas::add);
        return out;
    }

    void put(ObjectNode out, String part, String topic, Schema schema, Object value) throws Exception {
        byte[] bytes = converters.get(part).fromConnectData(topic, new RecordHeaders(), schema, value);
        out.put(part, bytes);
        if (bytes != null && mocked.contains(part)) {
            int id = ByteBuffer.wrap(bytes).getInt(1);
            out.put(part + "_schema", "" + id);
            if (!writtenSchemas.contains("" + id)) {
                String text = registry.getSchemaById(id).canonicalString();
                out.withObjectProperty("schemas").put("" + id, text);
            }
        }
    }
}
