import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONWriter;
import com.alibaba.otter.canal.connector.core.producer.MQMessageUtils;
import com.alibaba.otter.canal.parse.inbound.mysql.MysqlConnection;
import com.alibaba.otter.canal.parse.inbound.mysql.dbsync.LogEventConvert;
import com.alibaba.otter.canal.parse.inbound.mysql.dbsync.TableMetaCache;
import com.alibaba.otter.canal.parse.inbound.mysql.tsdb.MemoryTableMeta;
import com.alibaba.otter.canal.protocol.CanalEntry;
import com.alibaba.otter.canal.protocol.FlatMessage;
import com.taobao.tddl.dbsync.binlog.LogBuffer;
import com.taobao.tddl.dbsync.binlog.LogContext;
import com.taobao.tddl.dbsync.binlog.LogDecoder;
import com.taobao.tddl.dbsync.binlog.LogEvent;
import com.taobao.tddl.dbsync.binlog.LogPosition;
import java.io.File;
import java.io.FileOutputStream;
import java.io.OutputStream;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.List;

/** Writes what Canal's Kafka producer would send for a binlog file. Arguments: the server's port, the log, the output. */
public class CanalFlat {
    public static void main(String[] arguments) throws Exception {
        var server = new MysqlConnection(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), "root", "");
        server.connect();
        var converter = new LogEventConvert();
        converter.setCharset(StandardCharsets.UTF_8);
        converter.setTableMetaCache(new TableMetaCache(server, new MemoryTableMeta()));
        var log = new File(arguments[1]);
        var context = new LogContext();
        context.setLogPosition(new LogPosition(log.getName()));
        var decoder = new LogDecoder(LogEvent.UNKNOWN_EVENT, LogEvent.ENUM_END_EVENT);
        var bytes = Files.readAllBytes(log.toPath());
        var events = new LogBuffer(bytes, 4, bytes.length - 4);
        try (var out = new FileOutputStream(arguments[2]); var keys = new FileOutputStream(arguments[2] + ".keys")) {
            for (LogEvent event; (event = decoder.decode(events, context)) != null; ) {
                write(converter.parse(event, false), out, keys);
            }
        }
        System.exit(0);
    }

    static void write(CanalEntry.Entry entry, OutputStream out, OutputStream keys) throws Exception {
        if (entry == null || entry.getEntryType() != CanalEntry.EntryType.ROWDATA) {
            return;
        }
        var data = new MQMessageUtils.EntryRowData();
        data.entry = entry;
        data.rowChange = CanalEntry.RowChange.parseFrom(entry.getStoreValue());
        for (FlatMessage message : MQMessageUtils.messageConverter(new MQMessageUtils.EntryRowData[] {data}, 1)) {
            out.write(JSON.toJSONBytes(message, JSONWriter.Feature.WriteNulls, JSONWriter.Feature.LargeObject));
            out.write('\n');
            if (message.getDatabase().contains("keyed")) {
                var partitions = List.of(partition(message, ".*:$pk$"), partition(message, ".*"));
                keys.write((JSON.toJSONString(partitions) + "\n").getBytes());
            }
        }
    }

    /** Of a message with one row, under this `canal.mq.partitionHash`. */
    static int partition(FlatMessage message, String hash) {
        var parts = MQMessageUtils.messagePartition(message, Integer.getInteger("partitions"), hash, true);
        for (int number = 0; ; number++) {
            if (parts[number] != null) {
                return number;
            }
        }
    }
}
