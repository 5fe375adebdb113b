import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import io.debezium.engine.format.SerializationFormat;
import java.io.IOException;
import java.io.ObjectOutputStream;
import java.io.PrintWriter;
import java.io.Reader;
import java.io.Writer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.StringJoiner;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.header.Header;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

/** Runs a Debezium connector for each file of properties, one after the other. debezium.py writes those files. */
public class DebeziumDriver {
    interface Line<T> {
        /** Null if the event makes no line. */
        String of(ChangeEvent<T, T> event);
    }

    public static void main(String[] files) {
        try {
            for (String file : files) {
                Properties job = new Properties();
                try (Reader reader = Files.newBufferedReader(Path.of(file))) {
                    job.load(reader);
                }
                if (job.containsKey("driver-offset")) {
                    storeOffset(job);
                }
                switch (job.getProperty("driver-writes")) {
                    case "values" -> copy(job, Json.class, event -> isOfTable(event) ? event.value() : null);
                    case "messages" -> {
                        JsonConverter bare = converter(false), wrapped = converter(true);
                        copy(job, Connect.class, event -> isOfTable(event) ? message(event.value(), bare, wrapped) : null);
                    }
                    default -> {
                        List<DebeziumOutput> outputs = DebeziumOutput.allOf(job);
                        copy(job, Connect.class, event -> DebeziumOutput.line(outputs, event.value()));
                    }
                }
            }
        } catch (Throwable error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
        // An engine takes seconds to close, which no measurement should include.
        Runtime.getRuntime().halt(0);
    }

    static boolean isOfTable(ChangeEvent<?, ?> event) {
        return event.destination().contains(".");
    }

    static void storeOffset(Properties job) throws IOException {
        String key = "[\"%s\",{\"server\":\"%s\"}]".formatted(job.get("name"), job.get("topic.prefix"));
        HashMap<byte[], byte[]> offsets = new HashMap<>();
        offsets.put(key.getBytes(), job.getProperty("driver-offset").getBytes());
        Path path = Path.of(job.getProperty("offset.storage.file.filename"));
        try (ObjectOutputStream out = new ObjectOutputStream(Files.newOutputStream(path))) {
            out.writeObject(offsets);
        }
    }

    static <T> void copy(Properties job, Class<? extends SerializationFormat<T>> format, Line<T> line) throws Exception {
        String marker = job.getProperty("driver-marker");
        CompletableFuture<Void> ended = new CompletableFuture<>();
        try (Writer out = Files.newBufferedWriter(Path.of(job.getProperty("driver-out")))) {
            DebeziumEngine.ChangeConsumer<ChangeEvent<T, T>> consumer = (events, committer) -> {
                try {
                    if (!ended.isDone() && write(events, marker, line, out, committer)) {
                        ended.complete(null);
                    }
                } catch (IOException error) {
                    ended.completeExceptionally(error);
                }
            };
            DebeziumEngine.CompletionCallback stopped =
                (success, text, error) -> ended.completeExceptionally(new IllegalStateException(text, error));
            DebeziumEngine<?> engine = DebeziumEngine.create(format).using(job).notifying(consumer).using(stopped).build();
            new Thread(engine).start();
            try {
                ended.get();
            } catch (ExecutionException error) {
                if (!job.containsKey("driver-may-stop")) {
                    throw error;
                }
                try (PrintWriter stop = new PrintWriter(job.getProperty("driver-out") + ".stop")) {
                    error.printStackTrace(stop);
                }
            }
            if (job.getProperty("driver-writes").equals("records")) {
                new Thread(new FutureTask<>(() -> {
                    engine.close();
                    return null;
                })).start();
            }
        }
    }

    /** Whether the marker has come. */
    static <T> boolean write(
        List<ChangeEvent<T, T>> events, String marker, Line<T> line, Writer out,
        DebeziumEngine.RecordCommitter<ChangeEvent<T, T>> committer
    ) throws IOException, InterruptedException {
        for (ChangeEvent<T, T> event : events) {
            if (event.destination().endsWith(marker)) {
                return true;
            }
            String text = line.of(event);
            if (text != null) {
                out.append(text).append('\n');
            }
            committer.markProcessed(event);
        }
        out.flush();
        committer.markBatchFinished();
        return false;
    }

    static JsonConverter converter(boolean schemas) {
        JsonConverter converter = new JsonConverter();
        converter.configure(Map.of("schemas.enable", schemas), false);
        return converter;
    }

    static String message(SourceRecord record, JsonConverter bare, JsonConverter wrapped) {
        StringJoiner headers = new StringJoiner(",", "{", "}"), forms = new StringJoiner(",", "[", "]");
        for (Header header : record.headers()) {
            if (header.key().endsWith("key")) {
                headers.add("\"" + header.key() + "\":" + json(bare, header.schema(), header.value()));
            }
        }
        for (JsonConverter converter : List.of(bare, wrapped)) {
            String key = json(converter, record.keySchema(), record.key());
            String value = json(converter, record.valueSchema(), record.value());
            forms.add("{\"key\":" + key + ",\"value\":" + value + ",\"headers\":" + headers + "}");
        }
        return forms.toString();
    }

    static String json(JsonConverter converter, Schema schema, Object value) {
        byte[] bytes = converter.fromConnectData("", schema, value);
        return bytes == null ? "null" : new String(bytes, StandardCharsets.UTF_8);
    }
}
