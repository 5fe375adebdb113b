import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.net.URLConnection;
import java.nio.ByteBuffer;
import java.util.Base64;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DecoderFactory;

/**
 * Reads messages with Apache Avro, and fetches their schemas from the registry whose URL is the argument.
 * Each line of input has the id of the reader's schema, a space, and a message in base64. Each line of output is JSON.
 */
public class AvroReader {
    static final ObjectMapper JSON = new ObjectMapper();
    static final Map<Integer, Schema> SCHEMAS = new HashMap<>();

    public static void main(String[] arguments) throws Exception {
        BufferedReader lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            String[] parts = line.split(" ");
            byte[] data = Base64.getDecoder().decode(parts[1]);
            Schema writer = schema(arguments[0], ByteBuffer.wrap(data).getInt(1));
            Schema reader = schema(arguments[0], Integer.parseInt(parts[0]));
            BinaryDecoder decoder = DecoderFactory.get().binaryDecoder(data, 5, data.length - 5, null);
            Object value = new GenericDatumReader<>(writer, reader).read(null, decoder);
            if (data[0] != 0 || !decoder.isEnd()) {
                throw new IllegalStateException("A message has the wrong first byte, or bytes after its end.");
            }
            System.out.write(JSON.writeValueAsBytes(plain(value)));
            System.out.println();
        }
    }

    static Schema schema(String registry, int id) throws Exception {
        if (!SCHEMAS.containsKey(id)) {
            URLConnection connection = URI.create(registry + "/schemas/ids/" + id).toURL().openConnection();
            connection.setRequestProperty("Accept", "application/json");
            connection.setReadTimeout(60_000);
            String text = JSON.readTree(connection.getInputStream()).get("schema").asText();
            SCHEMAS.put(id, new Schema.Parser().parse(text));
        }
        return SCHEMAS.get(id);
    }

    static Object plain(Object value) {
        if (value instanceof GenericRecord record) {
            Map<String, Object> fields = new LinkedHashMap<>();
            record.getSchema().getFields().forEach(field -> fields.put(field.name(), plain(record.get(field.pos()))));
            return fields;
        } else if (value instanceof List<?> items) {
            return items.stream().map(AvroReader::plain).toList();
        } else if (value instanceof ByteBuffer buffer) {
            byte[] bytes = new byte[buffer.remaining()];
            buffer.get(bytes);
            return Map.of("$bytes", Base64.getEncoder().encodeToString(bytes));
        } else if (value instanceof Float number) {
            return number.doubleValue();
        }
        return value instanceof CharSequence ? value.toString() : value;
    }
}
