"""The client alone, against the real registry. Logins, TLS and outages come from a proxy in front of it."""

import json
import socket
import ssl
import subprocess
import uuid
from base64 import b64encode

import pytest

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.schema_registry import connection
from tailrace.actors.sinks.schema_registry.settings import TOKEN, URL, USER_INFO, RegistrySettings
from tailrace.actors.sinks.schema_registry.subjects import Subjects
from tests.support import ports
from tests.support.errors import raises
from tests.support.schema_registry import Gateway

pytestmark = pytest.mark.slow


@pytest.fixture
def subject():
    return f"{uuid.uuid4().hex[:8]} é/?#%:.x-value"


def record(**types):
    fields = [{"name": name, "type": type} for name, type in types.items()]
    return json.dumps({"type": "record", "name": "Value", "fields": fields})


def client(url, options=()):
    return Subjects(RegistrySettings({URL: url, **dict(options)}))


def test_a_schema_is_registered_once_and_an_older_one_keeps_its_id(registry, subject):
    ids = [client(registry.url).id_of(subject, record(id=type)) for type in ("int", "long", "int", "long")]
    assert ids == [version["id"] for version in registry.versions(subject)] * 2


def test_a_version_that_is_written_differently_is_the_same_schema(registry, subject):
    for type in ("int", "long"):
        pretty = json.dumps(json.loads(record(id=type)), indent=2, sort_keys=True)
        registry.call("POST", "subjects", subject, "versions", schema=pretty)
    before = registry.versions(subject)
    assert client(registry.url).id_of(subject, record(id="int")) == before[0]["id"]
    assert registry.versions(subject) == before


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        ({"auto.register.schemas": "false"}, None),
        ({}, (403, {"error_code": 40301, "message": "User is denied operation Write"})),
        ({}, (422, {"error_code": 42205, "message": "Subject is in read-only mode"})),
    ],
)
def test_a_client_that_may_not_register_finds_what_is_there(registry, gateway, subject, options, answer, caplog):
    known = client(registry.url).id_of(subject, record(id="int"))
    gateway.answer = lambda request: answer if request.registers else None
    assert client(gateway.url, options).id_of(subject, record(id="int")) == known
    assert not any(request.registers for request in gateway.requests)
    with raises("registry.not_registered", subject, "id was int and is long"):
        client(gateway.url, options).id_of(subject, record(id="long"))
    assert len(registry.versions(subject)) == 1
    logged = caplog.messages[-1].partition("this schema: ")[2]
    id = registry.call("POST", "subjects", subject, "versions", schema=logged)["id"]
    assert client(gateway.url, options).id_of(subject, record(id="long")) == id


def test_a_login_that_may_only_register_works(registry, gateway, subject):
    gateway.answer = lambda request: None if request.registers else (403, {"error_code": 40301})
    client(gateway.url).check()
    assert client(gateway.url).id_of(subject, record(id="int")) == registry.versions(subject)[0]["id"]


def test_an_incompatible_schema_is_compared_with_the_latest_version(registry, subject):
    client(registry.url).id_of(subject, record(id="int", gone="int", same="int"))
    with raises("registry.incompatible", subject) as caught:
        client(registry.url).id_of(subject, record(id=["null", "string"], same="int", added="int"))
    clauses = "id was int and is nullable string; added is new and has no default; gone is gone and had no default"
    assert caught.value.message.endswith(f"version 1: {clauses}.")


def test_a_schema_that_the_registry_cannot_parse_is_refused_with_its_reason(registry, subject):
    with raises("registry.refused", subject, "HTTP 422: ", "schema.name.adjustment.mode"):
        client(registry.url).id_of(subject, record(id="nothing"))


@pytest.mark.parametrize("way", ["url", USER_INFO, f"{USER_INFO}-file", TOKEN, f"{TOKEN}-file"])
def test_each_way_to_log_in_reaches_the_registry_and_no_error(gateway, subject, tmp_path, way):
    secret = "me:s3,cr/e@t" if "token" not in way else "s3.cr-et"
    (file := tmp_path / "secret").write_text(f"{secret}\n")
    url = gateway.url.replace("//", "//me:s3,cr%2Fe@t@") if way == "url" else gateway.url
    subjects = client(url, {} if way == "url" else {way: str(file) if way.endswith("file") else secret})
    subjects.id_of(subject, record(id="int"))
    header = f"Bearer {secret}" if "token" in way else f"Basic {b64encode(secret.encode()).decode()}"
    assert {request.authorization for request in gateway.requests} == {header}
    for status, code in ((401, "registry.access_denied"), (400, "registry.refused"), (503, "destination.unavailable")):
        gateway.answer = lambda _, status=status: (status, {"error_code": status, "message": f"{header} {secret}"})
        with raises(code) as caught:
            subjects.check()
        assert "s3" not in str(caught.value)
        assert header.split()[1] not in str(caught.value)


def test_a_token_that_is_replaced_in_its_file_is_used(gateway, tmp_path):
    (file := tmp_path / "token").write_text("old")
    subjects = client(gateway.url, {f"{TOKEN}-file": str(file)})
    file.write_text("new")
    subjects.check()
    assert gateway.requests[-1].authorization == "Bearer new"


def test_tls_checks_the_registry_and_presents_the_clients_certificate(registry, tmp_path):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    tls.load_cert_chain(cert, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    trust = {"schema.registry.ssl-ca": cert}
    with Gateway(registry, tls=tls) as gateway:
        for options, names in (({}, ["not trusted", "schema.registry.ssl-ca"]), (trust, [])):
            with raises("destination.unavailable", *names):
                client(gateway.url, options).check()
        assert gateway.requests == []
        client(gateway.url, trust | {"schema.registry.ssl-cert": cert, "schema.registry.ssl-key": key}).check()
        assert len(gateway.requests) == 1


def test_the_next_url_takes_over_from_one_that_is_closed_silent_or_failing(registry, gateway, subject, monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT", 2)
    gateway.answer = lambda _: (500, {})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = [f"http://127.0.0.1:{port}" for port in (ports.reserve(), silent.getsockname()[1])]
        id = client(", ".join([*urls, gateway.url, registry.url])).id_of(subject, record(id="int"))
    assert (id, len(gateway.requests)) == (registry.versions(subject)[0]["id"], 1)


@pytest.mark.parametrize(
    ("answer", "wait"),
    [((503, {}), 0), ((429, {}, {"retry-after": "7"}), 7), ((200, {"id": 1}, {"content-length": 99}), 0)],
)
@pytest.mark.parametrize("failing", range(3))
def test_a_passing_failure_of_any_request_is_an_outage(registry, gateway, subject, answer, wait, failing):
    gateway.answer = lambda _: answer if len(gateway.requests) > failing else None
    with pytest.raises(UnavailableError) as caught:
        client(gateway.url).id_of(subject, record(id="int"))
    assert (caught.value.retry_after, registry.subjects(subject)) == (wait, [])


@pytest.mark.parametrize(
    "answer", [None, (200, "hello"), (200, {"id": 2**31}), (302, {}, {"location": "/"}), (404, {"error_code": 404})]
)
def test_another_service_or_a_wrong_path_is_not_taken_for_a_registry(gateway, subject, answer):
    gateway.answer = lambda _: answer
    subjects = client(f"{gateway.url}/wrong", {"auto.register.schemas": "false"})
    for call in (subjects.check, lambda: subjects.id_of(subject, record(id="int"))):
        with raises("registry.not_a_registry"):
            call()
