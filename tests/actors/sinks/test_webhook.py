import base64
import json
import re
import ssl
from contextlib import closing
from email.utils import formatdate
from pathlib import Path
from time import time

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tailrace import UnavailableError
from tailrace.protocol.state.checkpoint import ResumeState
from tests.actors.sinks.batches import batch, sink_at
from tests.actors.source import certificates
from tests.support.errors import raises
from tests.support.webhook import Receiver

SECRET = "whsec_" + base64.b64encode(b"\xfb\xff a key of the test's").decode()


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


def deliver(url, folder, *batches):
    with closing(sink_at(url, folder)) as sink:
        sink.open(ResumeState("stream", 0, None))
        for each in batches:
            sink.write(each)
        sink.flush()


def ids(requests):
    return [[event["after"]["id"] for event in request.events] for request in requests]


def test_signed_batches_arrive_in_order_through_failures_and_no_secret_is_shown(tailrace, shop, run, receiver):
    answers = iter([200, (429, {"Retry-After": "1"}), 500, None])
    receiver.answer = lambda _: next(answers, 200)
    shop.sql("INSERT INTO t (id) VALUES (1), (2), (3), (4), (5)")
    tailrace.write("key", f"{SECRET}\n")
    target = "/hook/s3cret-path?token=s3cret%2Fquery&format=theirs&flag&a=1&a=2+3"
    url = f"{receiver.url}{target}#batch=2&secret-file=key&header.X-Api-Key=s3cret-header"
    done = tailrace(*run, "--to", url.replace("://", "://me:s3cret%40login@"))
    assert ids(receiver.accepted) == [[1, 2], [3, 4], [5]]
    _, limited, *repeats, _ = receiver.requests
    assert repeats[0].time - limited.time >= 1
    assert {(each.headers["webhook-id"], each.body) for each in repeats} == {
        (limited.headers["webhook-id"], limited.body)
    }
    assert len({request.headers["webhook-id"] for request in receiver.accepted}) == 3
    for request in receiver.requests:
        assert Webhook(SECRET).verify(request.body, request.headers) == request.events
        assert (request.target, request.headers["x-api-key"]) == (target, "s3cret-header")
        assert request.headers["authorization"] == "Basic " + base64.b64encode(b"me:s3cret@login").decode()
    assert "status 429" in done.stderr
    assert "format in the query" in done.stderr
    assert "s3cret" not in done.stderr + tailrace("status", "--json").stdout
    assert not any(b"s3cret" in path.read_bytes() for path in (tailrace.folder / ".tailrace").glob("store*"))


def test_a_request_spans_batches_and_may_be_lines_signed_with_a_plain_secret(tmp_path, receiver):
    deliver(f"{receiver.url}#body=lines&secret=plain+%26", tmp_path, batch(1, 1), batch(2), batch(3, 2, 3))
    (request,) = receiver.requests
    assert [json.loads(line)["after"]["id"] for line in request.body.splitlines()] == [1, 2, 3]
    assert request.headers["content-type"] == "application/x-ndjson"
    Webhook(b"plain+&").verify(request.body, request.headers, json_parse=False)


@pytest.mark.parametrize("options", ["", "&body=lines"])
@pytest.mark.parametrize("secret", [f"{SECRET}\n".encode(), b"abcd1234", b" plain \xff&\r\n"])
def test_the_manuals_check_of_a_signature_works_for_every_secret(tmp_path, monkeypatch, receiver, secret, options):
    page = (Path(__file__).parents[3] / "docs/destinations.md").read_text()
    (snippet,) = re.findall(r"```python\n([^`]*standardwebhooks[^`]*)```", page)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hook.key").write_bytes(secret)
    deliver(f"{receiver.url}#secret-file=hook.key{options}", tmp_path, batch(1, 1, 2))
    (request,) = receiver.requests
    exec(snippet, {"body": request.body, "headers": request.headers})
    with pytest.raises(WebhookVerificationError):
        exec(snippet, {"body": request.body.replace(b"shop", b"shoe"), "headers": request.headers})


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_halts_and_is_not_followed(tmp_path, receiver, status):
    receiver.answer = lambda _: (status, {"Location": f"{receiver.url}/elsewhere"})
    with raises("webhook.redirected") as raised:
        deliver(f"{receiver.url}/here", tmp_path, batch(1, 1))
    assert not isinstance(raised.value, UnavailableError)
    assert [request.target for request in receiver.requests] == ["/here"]


@pytest.mark.slow
def test_a_refusal_halts_the_run_and_the_next_one_resumes_with_those_events(tailrace, shop, run, receiver):
    shop.sql("INSERT INTO t (id) VALUES (1)")
    receiver.answer = lambda _: 401
    error = tailrace.error(*run, "--to", f"{receiver.url}/old#name=hook")
    assert error.code == "webhook.unauthorized" and "401" in error
    receiver.answer = lambda _: 200
    tailrace(*run, "--to", f"{receiver.url}/new#name=hook")
    assert ids(receiver.accepted) == [[1]]


def test_requests_shrink_until_the_receiver_takes_them_and_one_event_that_it_refuses_halts(tmp_path, receiver):
    receiver.answer = lambda request: 413 if len(request.events) > 3 else 200
    deliver(receiver.url, tmp_path, batch(1, *range(20)))
    assert [event["after"]["id"] for event in receiver.events()] == list(range(20))
    receiver.answer = lambda _: 413
    with raises("webhook.event_too_large"):
        deliver(receiver.url, tmp_path, batch(1, 1, 2))


@pytest.mark.parametrize(("form", "least"), [(lambda: formatdate(time() + 900, usegmt=True), 800), (lambda: "soon", 0)])
def test_retry_after_may_be_a_date_or_nonsense(tmp_path, receiver, form, least):
    receiver.answer = lambda _: (503, {"Retry-After": form()})
    with pytest.raises(UnavailableError) as raised:
        deliver(receiver.url, tmp_path, batch(1, 1))
    assert least <= raised.value.retry_after <= least * 1.125


def test_a_stop_acknowledges_no_batch_that_is_partly_unsent(tmp_path, receiver):
    with closing(sink_at(f"{receiver.url}#batch=2", tmp_path)) as sink:
        sink.stopping = lambda: bool(receiver.requests)
        sink.open(ResumeState("stream", 0, None))
        sink.write(batch(1, 1))
        sink.write(batch(2, 2, 3))
        sink.flush()
        assert (ids(receiver.accepted), sink.delivered(2)) == ([[1, 2]], 1)


def test_https_sends_nothing_to_a_receiver_whose_certificate_is_not_trusted(tmp_path):
    certificates.generate(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    with Receiver(tls=tls) as receiver:
        for untrusting in (receiver.url, f"{receiver.url}#ssl-ca={tmp_path}/untrusted.pem"):
            with raises("destination.unavailable", "ssl-ca", kind=UnavailableError):
                deliver(untrusting, tmp_path, batch(1, 1))
        deliver(f"{receiver.url}#ssl-ca={tmp_path}/ca.pem", tmp_path, batch(1, 2))
    assert ids(receiver.requests) == [[2]]
