"""A real schema registry: Apicurio, from Maven Central, which serves Confluent's API on the loopback interface."""

import functools
import json
import shutil
import subprocess
import tempfile
import threading
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer

from tailrace.demo import programs
from tests.support import maven, ports, servers
from tests.support.cluster import wait_for

API = "/apis/ccompat/v6"


def _program():
    archive = Path(maven.classpath(Path(__file__).with_suffix(".pom.xml")))
    folder = programs.cache() / archive.name.removesuffix(".tar.gz")
    with programs.locked(folder):
        if not folder.exists():
            (draft := folder.with_name(f"{folder.name}.new")).mkdir(exist_ok=True)
            subprocess.run(["tar", "xzf", archive, "-C", draft], check=True)
            draft.rename(folder)
    return next(folder.glob("*-runner.jar"))


class Registry:
    """It keeps its schemas in memory. Like Confluent's, it checks BACKWARD compatibility unless told otherwise."""

    _process = None

    def __enter__(self):
        program = _program()
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="tailrace-registry-")), ports.reserve()
        self.url = f"http://127.0.0.1:{self.port}{API}"
        settings = {"quarkus.http.host": "127.0.0.1", "quarkus.http.port": self.port, "java.io.tmpdir": self.folder}
        with ExitStack() as undo, (self.folder / "log").open("ab") as log:
            undo.push(self)
            command = [*maven.JAVA, "-Xmx400m", *(f"-D{key}={value}" for key, value in settings.items())]
            self._process = subprocess.Popen([*command, "-jar", program], cwd=self.folder, stdout=log, stderr=log)
            wait_for(self._answers, (self.folder / "log").read_text, 240)
            self.call("PUT", "config", compatibility="BACKWARD")
            undo.pop_all()
        return self

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError):
            return self.exchange("GET", f"{API}/subjects")[0] == 200

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self.folder)

    def exchange(self, method, target, body=None):
        """The status and the body of the response."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, target, body, {"content-type": "application/vnd.schemaregistry.v1+json"})
            return (response := connection.getresponse()).status, response.read()

    def call(self, method, *path, **fields):
        """The JSON of a response that must be a success, as in `call("PUT", "config", subject, compatibility=...)`."""
        target = API + "".join(f"/{quote(str(part), safe='')}" for part in path)
        status, body = self.exchange(method, target, json.dumps(fields) if fields else None)
        assert status < 300, body
        return json.loads(body)

    def subjects(self, prefix=""):
        return sorted(each for each in self.call("GET", "subjects") if each.startswith(prefix))

    def versions(self, subject):
        """The `id`, `version` and `schema` of each, oldest first."""
        numbers = self.call("GET", "subjects", subject, "versions")
        return [self.call("GET", "subjects", subject, "versions", number) for number in sorted(numbers)]

    def schema_of(self, data):
        """The parsed schema that a key or a value names."""
        assert data[0] == 0
        return json.loads(self.call("GET", "schemas", "ids", int.from_bytes(data[1:5]))["schema"])

    @functools.cached_property
    def decode(self):
        """Confluent's deserializer, as a function of a key's or a value's bytes. None stays None."""
        return AvroDeserializer(SchemaRegistryClient({"url": self.url}))


class Request(NamedTuple):
    method: str
    target: str
    authorization: str | None

    @property
    def registers(self):
        return self.method == "POST" and self.target.endswith("/versions")


class Gateway:
    """A proxy in front of the registry, for logins, TLS and outages: `with Gateway(registry) as gateway`.

    `answer(request)` gives None to pass the request on, or the response's status, JSON and any headers.
    """

    def __init__(self, registry, answer=lambda request: None, tls=None):
        self.answer, self.requests, gateway = answer, [], self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0))) or None
                gateway.requests.append(request := Request(self.command, self.path, self.headers["authorization"]))
                if own := gateway.answer(request):
                    status, data, headers = own[0], json.dumps(own[1]).encode(), dict(*own[2:])
                else:
                    (status, data), headers = registry.exchange(self.command, self.path, body), {}
                self.send_response_only(status)
                for header in ({"content-length": len(data)} | headers).items():
                    self.send_header(*header)
                with suppress(OSError):
                    self.end_headers()
                    self.wfile.write(data)

            do_POST = do_GET

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}{API}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


@functools.cache
def shared():
    """It lasts as long as the shared MySQL servers."""
    servers.lasting.callback(shared.cache_clear)
    return servers.lasting.enter_context(Registry())
