"""ClickHouse's HTTP interface in front of chDB, which is the real engine as a library. `clickhouse.py` runs it.

    python clickhouse_http.py PORT FOLDER [PASSWORD [CERTIFICATE KEY]]

Statements run concurrently, as on a server. The login and TLS are this program's own, and not ClickHouse's.
"""

import base64
import io
import re
import ssl
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import chdb
import lz4.frame

TRANSPORT = re.compile(
    r"query|query_id|session_id|database|default_format|wait_end_of_query|client_protocol_version|param_.*"
)
_NAME = rb"`(?:[^`\\]|\\.)*`"
INSERT_WITH_DATA = re.compile(rb"(INSERT INTO (?:%s|[^`'])*?) FORMAT (\w+)\n" % _NAME, re.S)


class Engine:
    """It keeps idle connections by their settings, since a client sends the same ones with every request."""

    def __init__(self, folder):
        self._folder = folder
        self._idle = defaultdict(list)
        self._first = chdb.connect(folder)  # the engine runs for as long as it has a connection

    @contextmanager
    def _connection(self, settings):
        try:
            connection = self._idle[settings].pop()
        except IndexError:
            connection = chdb.connect(self._folder)
            if settings:
                connection.query("SET " + ", ".join(f"{name} = '{value}'" for name, value in settings))
        try:
            yield connection
        finally:
            self._idle[settings].append(connection)

    def answer(self, parameters, body):
        request = b"\n".join(filter(None, (parameters.get("query", "").encode(), body)))
        settings = tuple(sorted(pair for pair in parameters.items() if not TRANSPORT.fullmatch(pair[0])))
        bound = {name.removeprefix("param_"): value for name, value in parameters.items() if name.startswith("param_")}
        with self._connection(settings) as connection:
            if not (found := INSERT_WITH_DATA.match(request)):
                return connection.query(request.decode(), parameters.get("default_format", "TSV"), bound).bytes()
            with tempfile.NamedTemporaryFile(prefix="rows-", dir=self._folder) as rows:
                rows.write(memoryview(request)[found.end() :])
                rows.flush()
                connection.query(f"{found[1].decode()} FROM INFILE '{rows.name}' FORMAT {found[2].decode()}")
            return b""


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _pieces(self):
        if length := self.headers.get("Content-Length"):
            yield self._exactly(int(length))
        elif self.headers.get("Transfer-Encoding") == "chunked":
            while length := int(self.rfile.readline(), 16):
                yield self._exactly(length)
                self._exactly(2)
            self._exactly(2)

    def _exactly(self, length):
        if len(data := self.rfile.read(length)) < length:
            raise ConnectionError("the client has gone")
        return data

    def _is_logged_in(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        return login.partition(":")[2] == self.server.password

    def do_POST(self):
        body, status, code = b"".join(self._pieces()), 200, None
        try:
            if not self._is_logged_in():
                raise PermissionError("Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)")
            if self.headers.get("Content-Encoding") == "lz4":
                body = lz4.frame.open(io.BytesIO(body)).read()
            reply = self.server.engine.answer(dict(parse_qsl(self.path.partition("?")[2])), body)
        except Exception as error:
            found = re.search(r"Code: (\d+)", str(error))
            reply, status, code = str(error).encode(), 500, found[1] if found else "1002"
        self.send_response(status)
        if code:
            self.send_header("X-ClickHouse-Exception-Code", code)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST

    def handle(self):
        with suppress(OSError, ValueError):  # a client that was killed
            super().handle()

    def log_message(self, *_):
        pass


def serve(port, folder, password="", certificate=None, key=None):
    engine = Engine(folder)
    server = ThreadingHTTPServer(("127.0.0.1", int(port)), Request)
    server.engine, server.password = engine, password
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    server.serve_forever()


if __name__ == "__main__":
    serve(*sys.argv[1:])
