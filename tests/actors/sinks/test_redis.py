import json
from contextlib import closing, contextmanager

import pytest

from tailrace import Position, UnavailableError
from tailrace.actors.sinks.base import RewindRequested
from tailrace.actors.sinks.redis import checkpoint
from tailrace.protocol.state.checkpoint import ResumeState
from tests.actors.sinks.batches import batch, sink_at
from tests.actors.source import certificates
from tests.support import ports
from tests.support.errors import raises
from tests.support.redis import PASSWORD, Redis


@pytest.fixture
def server():
    with Redis() as server:
        yield server


@contextmanager
def opened(url, folder, seq=0, token=None, stream="ours"):
    with closing(sink_at(url, folder)) as sink:
        sink.open(ResumeState(stream, seq, token, 9))
        yield sink


def deliver(sink, *batches):
    for each in batches:
        sink.write(each)
    return sink.flush()


def ids(server):
    return [json.loads(entry["value"])["after"]["id"] for entry in server.entries("tailrace.shop.t")]


def test_each_table_gets_a_stream_and_a_redis_that_forgot_entries_halts_the_run(tailrace, shop, run):
    with Redis("--appendonly", "no") as server:
        shop.sql("INSERT INTO t VALUES (1, 'é')", "CREATE TABLE u (id INT)", "INSERT INTO u VALUES (2)")
        log = tailrace(*run, "--to", server.url, "--to", "out.jsonl").stderr
        assert "appendonly" in log
        entries = [entry for table in "tu" for entry in server.entries(f"tailrace.{shop.name}.{table}")]
        assert [(each["id"], json.loads(each["key"] or "null"), json.loads(each["value"])) for each in entries] == [
            (event["id"], event["key"], event) for event in tailrace.events()
        ]
        server.kill()
        server.start()
        shop.sql("INSERT INTO t (id) VALUES (3)")
        message = tailrace.error(*run, "--to", server.url)
        assert message.code == "destination.behind"
        assert PASSWORD not in log + message
        tailrace(*next(line for line in message.hint.splitlines() if "tailrace cursors" in line).split()[1:])
        tailrace(*run, "--to", server.url)
        assert [entry["key"] for entry in server.entries(f"tailrace.{shop.name}.t")] == ['{"id":3}']


def test_batches_that_redis_took_before_a_crash_are_not_added_again(tmp_path, server):
    with opened(server.url, tmp_path) as sink:
        token = deliver(sink, batch(1, 1))
        deliver(sink, batch(2, 2), batch(3, 3))
    with opened(server.url, tmp_path, 1, token) as sink:
        assert sink.resumes_after(ResumeState("ours", 1, token)) == 2
        deliver(sink, batch(3, 3), batch(4, 4))
    assert ids(server) == [1, 2, 3, 4]


def test_a_store_that_does_not_fit_the_cursor_is_refused_without_fencing_the_writer(tmp_path, server):
    with opened(server.url, tmp_path) as first:
        token = deliver(first, batch(1, 1))
        deliver(first, batch(2, 2))
        with opened(server.url, tmp_path, 1, token) as sink, raises("destination.ahead"):
            sink.write(batch(2, 2, 3, time=2))
        for state in (
            ResumeState("ours", 1, token, 1),
            ResumeState("ours", 0, None, 1),
            ResumeState("ours", 2, token, 9),
        ):
            with closing(sink_at(server.url, tmp_path)) as sink, raises("destination.ahead"):
                sink.open(state)
        deliver(first, batch(3, 3))
    assert ids(server) == [1, 2, 3]


def test_a_token_tells_its_batch_from_another_of_the_same_number(tmp_path, server):
    with opened(server.url, tmp_path) as sink:
        token = deliver(sink, batch(1, 1))
    server.client.delete("tailrace:cursor:tailrace")
    with opened(server.url, tmp_path) as sink:
        deliver(sink, batch(1, 1, 2, time=2))
    with raises("destination.ahead"), opened(server.url, tmp_path, 1, token):
        pass


def test_a_fenced_writer_adds_nothing_and_does_not_open_again(tmp_path, server):
    with opened(server.url, tmp_path) as first:
        token = deliver(first, batch(1, 1))
        with opened(server.url, tmp_path, 1, token) as second:
            with pytest.raises(RewindRequested):
                deliver(first, batch(2, 2))
            first.close()
            with raises("destination.fenced"):
                first.open(ResumeState("ours", 1, token, 9))
            deliver(second, batch(2, 2, time=2))
    assert ids(server) == [1, 2]


def test_named_streams_share_the_entries_and_an_older_generation_cannot_open(tmp_path, server):
    with closing(sink_at(server.url, tmp_path, "eu")) as eu, opened(server.url, tmp_path) as unnamed:
        eu.open(ResumeState("eu", 0, None, 9, 2))
        deliver(unnamed, batch(1, 1))
        with closing(sink_at(server.url, tmp_path, "eu")) as old, raises("destination.fenced"):
            old.open(ResumeState("eu", 0, None, 9, 1))
        deliver(eu, batch(1, 2), batch(2)._replace(position=Position("binlog.000002", 4)))
    stored = checkpoint.decode(server.client.get("tailrace:cursor:tailrace:eu").encode())
    assert (ids(server), stored.seq, stored.position, stored.generation) == ([1, 2], 1, batch(1).position, 2)


@pytest.mark.parametrize(("seq", "token", "again"), [(4, b"3", []), (1, b"1", [batch(3, 3, time=77)])])
def test_a_cursor_and_a_token_of_the_first_release_resume_exactly(tmp_path, server, seq, token, again):
    server.client.set("tailrace:cursor:tailrace", "ours 3 77")
    with opened(server.url, tmp_path, seq, token) as sink:
        assert sink.resumes_after(ResumeState("ours", seq, token, 9)) == (2 if again else 4)
        assert sink.fence.is_verified == (not again)
        deliver(sink, *again, batch(5, 5))
    assert ids(server) == [5]


def test_a_redis_that_evicts_streams_or_hides_its_settings_is_warned_of(tmp_path, server, caplog):
    def warnings():
        caplog.clear()
        with closing(sink_at(server.url, tmp_path)) as sink:
            sink.check()
        return caplog.text

    server.client.config_set("maxmemory-policy", "allkeys-lru")
    assert not warnings()
    server.client.config_set("maxmemory", "1gb")
    assert "allkeys-lru" in warnings()
    server.client.execute_command("ACL", "SETUSER", "default", "-info")
    assert "INFO" in warnings()
    assert not server.client.keys()


def test_a_row_cannot_route_its_message_to_a_checkpoint(tmp_path, server):
    with opened(f"{server.url}?format=debezium&unwrap=true&unwrap.route.by.field=id", tmp_path) as sink:
        deliver(sink, batch(1, "tailrace:cursor:tailrace", "other"))
    assert sorted(server.client.keys()) == ["_tailrace:cursor:tailrace", "other", "tailrace:cursor:tailrace"]


def test_another_streams_cursor_and_a_key_of_another_type_are_left_alone(tmp_path, server):
    server.client.set("tailrace.shop.t", "mine")
    with opened(server.url, tmp_path) as sink, raises("redis.wrong_key_type", "tailrace.shop.t"):
        deliver(sink, batch(1, 1))
    with raises("destination.foreign"), opened(server.url, tmp_path, stream="other"):
        pass
    assert server.client.get("tailrace.shop.t") == "mine"
    assert server.client.get("tailrace:cursor:tailrace").split()[:3] == ["ours", "0", "0"]


def test_a_full_redis_is_waited_for_but_a_wrong_password_is_not(tmp_path, server):
    with opened(server.url, tmp_path) as sink:
        server.client.config_set("maxmemory", 1)
        with pytest.raises(UnavailableError, match="maxmemory"):
            deliver(sink, batch(1, 1))
    assert not ids(server)
    with raises("redis.login_failed") as raised:
        sink_at(server.url.replace(PASSWORD, "wrong"), tmp_path).check()
    assert not isinstance(raised.value, UnavailableError)


def test_options_name_the_stream_and_its_field_and_trim_it(tmp_path, server):
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    options = f"password-file={tmp_path}/password&name=cdc&stream={{name}}:{{table}}&field=message&maxlen=10"
    with opened(f"redis://127.0.0.1:{server.port}/0?{options}", tmp_path) as sink:
        deliver(sink, batch(1, *range(500)))
    kept = [json.loads(entry["message"])["after"]["id"] for entry in server.entries("cdc:t")]
    assert 10 <= len(kept) < 200
    assert kept == list(range(500))[-len(kept) :]


def test_tls_checks_the_server_and_shows_it_a_certificate(tmp_path):
    certificates.generate(tmp_path)
    port = ports.reserve()
    tls = ["--tls-port", port, "--tls-ca-cert-file", tmp_path / "ca.pem"]
    tls += ["--tls-cert-file", tmp_path / "server.pem", "--tls-key-file", tmp_path / "server.key"]
    url = f"rediss://:{PASSWORD}@127.0.0.1:{port}?ssl-cert={tmp_path}/client.pem&ssl-key={tmp_path}/client.key"
    with Redis(*tls) as server:
        for untrusting in (url, f"{url}&ssl-ca={tmp_path}/untrusted.pem"):
            with pytest.raises(UnavailableError, match="certificate verify failed"), opened(untrusting, tmp_path):
                pass
        with opened(f"{url}&ssl-ca={tmp_path}/ca.pem", tmp_path) as sink:
            deliver(sink, batch(1, 1))
        assert ids(server) == [1]


@pytest.mark.slow
def test_a_first_run_that_fails_before_it_has_a_position_does_not_lock_the_next_one_out(tailrace, shop, server):
    run, start = ("run", shop.url, "--until-end", "--to", server.url), shop.server.position()
    shop.sql("INSERT INTO t VALUES (1, 'one')")
    tailrace.error(*run, "--from", "binlog.999999:4")
    tailrace(*run, "--from", start)
    assert [json.loads(each["key"]) for each in server.entries(f"tailrace.{shop.name}.t")] == [{"id": 1}]


def test_an_outbox_event_goes_to_its_route_s_stream_and_its_headers_replace_no_field(tailrace, shop, run, server):
    shop.sql("CREATE TABLE outbox (id INT PRIMARY KEY, aggregatetype TEXT, aggregateid TEXT, payload TEXT)")
    shop.sql("INSERT INTO outbox VALUES (1, 'Order', '7', 'made')")
    options = "outbox=true&serializer=string&outbox.table.fields.additional.placement=id:header:value"
    tailrace(*run, "--to", f"{server.url}?format=debezium&{options}")
    ((_, entry),) = server.client.xrange("outbox.event.Order")
    assert entry.pop("id") != "1"
    assert entry == {"key": "7", "value": "made", "header.id": "1", "header.value": "1"}
