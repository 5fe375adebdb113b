import json
import shutil
import ssl
import subprocess
import threading
from base64 import b64encode
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tailrace.actors.sinks.opensearch.url import OpenSearchUrl
from tailrace.verify.comparison import readable_writer
from tests.support import servers
from tests.support.errors import raises


@pytest.mark.parametrize(
    ("url", "cursor"),
    [
        ("opensearch://Search", "opensearch://search:9200"),
        ("opensearch+https://me:s3cret@search:443/?timeout=5s", "opensearch://search:443"),
        ("Elasticsearch+HTTPS://[::1]/eu/?api-key=s3cret", "elasticsearch://[::1]:9200/eu"),
    ],
)
def test_the_cursor_has_the_address_and_the_prefix_and_no_secret(url, cursor):
    assert str(parsed := OpenSearchUrl.parse(url)) == cursor
    assert "s3cret" not in repr(parsed)


@pytest.mark.parametrize(
    ("rest", "code"),
    [
        ("", "invalid_url"),
        ("me:s3cret@h:port", "invalid_url"),
        ("me:s3cret@h/Upper", "invalid_url"),
        ("h/a/b", "invalid_url"),
        ("h?indexes=true", "unknown_option"),
        ("h?api-key=a&s3cret=", "unknown_option"),
        ("h?ssl-ca=ca.pem", "invalid_option"),
        ("h?timeout=0s", "invalid_option"),
        ("h?password-file=x", "invalid_option"),
        ("me:s3cret@h?api-key=s3cret", "invalid_option"),
        ("h?api-key=s3cret%0A", "invalid_option"),
    ],
)
def test_a_bad_url_is_refused_without_its_secrets(rest, code):
    with raises(f"destination.{code}") as caught:
        readable_writer(f"opensearch://{rest}")
    assert "s3cret" not in str(caught.value)


@contextmanager
def answering(status, body, context=None):
    """A server that gives one answer to all requests. Yields its address, and the logins that it was sent."""
    logins = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(self.headers["authorization"])
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}", logins
        finally:
            server.shutdown()


def opened(url):
    with closing(readable_writer(url)) as writer:
        return writer.open(write=False)


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (401, "Unauthorized", "opensearch.access_denied"),
        (403, json.dumps({"error": {"type": "security_exception"}}), "opensearch.access_denied"),
        (403, json.dumps({"error": {"type": "cluster_block_exception"}}), "destination.unavailable"),
        (413, "", "opensearch.too_large"),
        (429, "{}", "destination.unavailable"),
        (502, "<html>", "destination.unavailable"),
        (200, "<html>", "opensearch.refused"),
        (200, "{}", "opensearch.refused"),
        (404, "{}", "opensearch.refused"),
        (302, "", "opensearch.refused"),
    ],
)
def test_no_other_answer_is_taken_for_an_empty_destination(status, body, code):
    with answering(status, body) as (address, _), raises(code):
        opened(f"opensearch://{address}")


def test_tls_checks_both_certificates_and_each_kind_of_login_is_sent(tmp_path):
    if not shutil.which("openssl"):
        servers.unavailable("no openssl")
    cert, key, secret = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "secret"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    secret.write_text("s3cret\n")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    context.load_cert_chain(cert, key)
    context.verify_mode, context.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_DEFAULT
    with answering(404, '{"found": false}', context) as (address, logins):
        with raises("destination.unavailable", "not trusted", "ssl-ca"):
            opened(f"opensearch+https://{address}")
        with raises("destination.unavailable", "opensearch+https://"):
            opened(f"opensearch://{address}")
        with raises("destination.invalid_option", "ssl-cert"):
            opened(f"opensearch+https://{address}?ssl-cert={cert}")
        tls = f"{address}?ssl-ca={cert}&ssl-cert={cert}&ssl-key={key}"
        for rest in (f"m%C3%A9:a%2Fb@{tls}", f"me@{tls}&password-file={secret}", f"{tls}&api-key-file={secret}"):
            assert opened(f"elasticsearch+https://{rest}").checkpoint is None
    basic = [f"Basic {b64encode(each.encode()).decode()}" for each in ("mé:a/b", "me:s3cret")]
    assert logins == [*basic, "ApiKey s3cret"]
