import jakarta.servlet.http.*;
import java.io.*;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.time.*;
import java.util.*;
import org.apache.iceberg.*;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.*;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.io.*;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.*;
import org.apache.iceberg.util.JsonUtil;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.servlet.*;

/**
 * Iceberg's own REST catalog over a local folder. The arguments are the port and the folder.
 *
 * <p>It also stands for another engine: GET /engine/rows and /engine/compact take a namespace and a table.
 */
public class IcebergServer extends HttpServlet {
  static final JdbcCatalog catalog = new JdbcCatalog(properties -> new LocalFiles(), null, true);

  public static void main(String[] arguments) throws Exception {
    String folder = arguments[1];
    String uri = "jdbc:sqlite:" + folder + "/catalog.db?busy_timeout=30000";
    catalog.initialize("rest", Map.of("uri", uri, "warehouse", "file://" + folder));
    ServletContextHandler context = new ServletContextHandler();
    context.addServlet(new ServletHolder(new RESTCatalogServlet(new RESTCatalogAdapter(catalog))), "/*");
    context.addServlet(new ServletHolder(new IcebergServer()), "/engine/*");
    Server server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
    server.setHandler(context);
    server.start();
  }

  @Override
  protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
    Table table = catalog.loadTable(TableIdentifier.of(request.getParameter("namespace"), request.getParameter("table")));
    if (request.getPathInfo().equals("/compact")) compact(table);
    List<Map<String, Object>> rows = new ArrayList<>();
    try (CloseableIterable<Record> records = IcebergGenerics.read(table).build()) {
      for (Record record : records) {
        Map<String, Object> row = new LinkedHashMap<>();
        table.schema().columns().forEach(field -> row.put(field.name(), plain(record.getField(field.name()))));
        rows.add(row);
      }
    }
    JsonUtil.mapper().writeValue(response.getOutputStream(), rows);
  }

  static Object plain(Object value) {
    if (value instanceof ByteBuffer bytes) return org.apache.iceberg.util.ByteBuffers.toByteArray(bytes);
    if (value instanceof java.math.BigDecimal number) return number.toPlainString();
    if (value instanceof Float number) return number.doubleValue();
    if (value instanceof LocalDate date) return date.toEpochDay();
    if (value instanceof LocalTime time) return time.toNanoOfDay() / 1000;
    if (value instanceof LocalDateTime time) return plain(time.atOffset(ZoneOffset.UTC));
    return value instanceof OffsetDateTime time ? time.toEpochSecond() * 1000000 + time.getNano() / 1000 : value;
  }

  /** Rewrites all rows, in reverse, into one file. As in Spark, the delete files are left behind. */
  static void compact(Table table) throws IOException {
    RewriteFiles rewrite = table.newRewrite().validateFromSnapshot(table.currentSnapshot().snapshotId());
    List<Record> rows = new ArrayList<>();
    try (CloseableIterable<Record> records = IcebergGenerics.read(table).build();
        CloseableIterable<FileScanTask> tasks = table.newScan().planFiles()) {
      records.forEach(record -> rows.add(record.copy()));
      tasks.forEach(task -> rewrite.deleteFile(task.file()));
    }
    Collections.reverse(rows);
    OutputFileFactory names = OutputFileFactory.builderFor(table, 0, 0).build();
    DataWriter<Record> writer =
        new GenericAppenderFactory(table.schema()).newDataWriter(names.newOutputFile(), FileFormat.PARQUET, null);
    try (writer) {
      writer.write(rows);
    }
    rewrite.addFile(writer.toDataFile()).dataSequenceNumber(table.currentSnapshot().sequenceNumber()).commit();
  }

  static class LocalFiles implements FileIO {
    static File file(String location) {
      return new File(location.replaceFirst("^file:", ""));
    }

    public InputFile newInputFile(String location) {
      return Files.localInput(file(location));
    }

    public OutputFile newOutputFile(String location) {
      return Files.localOutput(file(location));
    }

    public void deleteFile(String location) {
      file(location).delete();
    }
  }
}
