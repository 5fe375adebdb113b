"""What the real clients never send, and the server's limits."""

import shlex
import socket
import sys
from contextlib import ExitStack, closing

import pytest

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.canal import sink_for
from tailrace.actors.sinks.canal.framing import FramedSocket
from tailrace.actors.sinks.canal.sink import MAX_CONNECTIONS
from tailrace.actors.sinks.canal.url import CanalUrl
from tailrace.protocol.canal.packets import PacketType as Type
from tailrace.protocol.canal.protobuf import Fields, blob, number, text
from tailrace.protocol.errors import UsageError
from tailrace.protocol.state.store_metadata import MAX_CLIENTS
from tests.support import ports
from tests.support.cluster import wait_for
from tests.support.errors import raises

OK = (0, "")


class Raw:
    def __init__(self, port, log_in=True):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self._input = self.socket.makefile("rb")
        self.greeting = self.receive()
        if log_in:
            assert self.ask(Type.CLIENTAUTHENTICATION, b"") == OK

    def send(self, type, body):
        packet = number(3, type) + blob(5, body)
        self.socket.sendall(len(packet).to_bytes(4) + packet)

    def frame(self):
        return self._input.read(int.from_bytes(self._input.read(4)))

    def receive(self):
        """An ACK's code and text, the number in another packet, or None at the connection's end."""
        if not (frame := self.frame()):
            return None
        packet = Fields(frame)
        body = Fields(packet.blob(5))
        return (body.number(1), body.text(2)) if packet.number(3) == Type.ACK else body.number(1)

    def ask(self, type, body):
        self.send(type, body)
        return self.receive()

    def refuses(self, type, body, code, words):
        got, why = self.ask(type, body)
        assert (got, words in why) == (code, True), why

    def close(self):
        self._input.close()
        self.socket.close()


def who(client="1001", destination="example"):
    return text(1, destination) + text(2, str(client))


def test_wrong_requests_are_refused_and_cost_nothing(shop, tailrace, port):
    to = ("--to", f"canal://127.0.0.1:{port}/example")
    cluster = tailrace.start(shop.url, "--snapshot", "never", *to)
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    one = who() + number(3, 1) + number(4, 0)

    with closing(Raw(port, log_in=False)) as raw:
        raw.refuses(Type.SUBSCRIPTION, who(), 400, "must be a login")
        assert raw.receive() is None
    for junk, words in ((b"GET / HTTP/1.1\r\n\r\n", "the limit is 65536"), (b"\0\0\0\2\x2a\x7f", "not one of Canal's")):
        with closing(Raw(port)) as raw:
            raw.socket.sendall(junk)
            assert words in raw.receive()[1]
            assert raw.receive() is None

    with closing(Raw(port)) as raw:
        raw.send(Type.CLIENTROLLBACK, who())
        raw.refuses(Type.GET, one, 400, "subscribe first")
        raw.refuses(Type.SUBSCRIPTION, who(destination="other"), 400, "only the destination example")
        raw.refuses(Type.SUBSCRIPTION, who(""), 401, "lacks")
        raw.refuses(Type.SUBSCRIPTION, who(32768), 400, "a client id is a number")
        raw.refuses(Type.SUBSCRIPTION, who() + text(7, "shop.("), 400, "the filter cannot be used")
        raw.refuses(11, b"", 400, "not supported")
        assert [cursor["name"] for cursor in cluster.status()["cursors"]] == ["canal:example"]
        assert raw.ask(Type.SUBSCRIPTION, who()) == OK
        assert (raw.ask(Type.GET, one), raw.ask(Type.GET, one)) == (1, 2)
        raw.refuses(Type.CLIENTACK, who(), 402, "needs a batch id")
        raw.refuses(Type.CLIENTACK, who() + number(3, 2), 400, "before batch 1")
        raw.send(Type.CLIENTACK, who() + number(3, -1))
        raw.send(Type.CLIENTROLLBACK, who() + number(3, 1))
        raw.refuses(Type.CLIENTACK, who() + number(3, 2), 400, "not waiting for an ack")

    with closing(Raw(port)) as raw:
        assert raw.ask(Type.GET, one) == 3, "a subscription outlives its connection"
        assert raw.ask(Type.UNSUBSCRIPTION, who()) == OK
        raw.refuses(Type.GET, one, 400, "subscribe first")

    with closing(Raw(port, log_in=False)) as raw:
        assert raw.ask(Type.CLIENTAUTHENTICATION, text(5, "example") + text(6, "1001")) == OK
        assert raw.ask(Type.GET, one) == 4
        for client in range(MAX_CLIENTS - 1):
            assert raw.ask(Type.SUBSCRIPTION, who(client)) == OK
        raw.refuses(Type.SUBSCRIPTION, who(-1), 400, str(MAX_CLIENTS))

    with ExitStack() as stack:
        held = []

        def is_full():
            raw = stack.enter_context(closing(Raw(port, log_in=False)))
            if raw.greeting == 0:
                assert raw.ask(Type.CLIENTAUTHENTICATION, b"") == OK
                held.append(raw)
                return False
            assert str(MAX_CONNECTIONS) in raw.greeting[1]
            return len(held) >= MAX_CONNECTIONS

        wait_for(is_full)
        assert len(held) == MAX_CONNECTIONS
        assert held[0].ask(Type.GET, one) == 5

    assert tailrace.error("run", shop.url, "--state", "second", *to).code == "canal.cannot_listen"
    cluster.stop()
    assert "Traceback" not in cluster.log


@pytest.mark.slow
def test_a_silent_connection_is_closed(shop, tailrace, port):
    cluster = tailrace.start(shop.url, "--snapshot", "never", "--to", f"canal://127.0.0.1:{port}?idle-timeout=2s")
    with closing(Raw(port)) as idle, closing(Raw(port, log_in=False)) as halfway:
        halfway.socket.sendall(b"\0\0\0\x09a")
        assert (idle.receive(), halfway.receive()) == (None, None)
    assert cluster.log.count("idle for 2 seconds") == 2


@pytest.mark.parametrize(
    ("url", "code", "name"),
    [
        ("canal://0.0.0.0:11111/example", "canal.login_required", "127.0.0.1"),
        ("canal://[::]/example", "canal.login_required", "127.0.0.1"),
        ("canal://localhost.example/example", "canal.login_required", "127.0.0.1"),
        ("canal://secret@0.0.0.0/example", "destination.invalid_url", "password-hash"),
        ("canal://:secret@127.0.0.1/example", "destination.invalid_url", "password-hash"),
        ("canal://user:secret/x@127.0.0.1/example", "destination.invalid_url", "%2F"),
        ("canal://user:1?secret=@127.0.0.1/example", "destination.unknown_option", "idle-timeout"),
        ("canal://user@127.0.0.1/example?password-hash=secret", "destination.invalid_option", "password-hash"),
        ("canal://127.0.0.1:65536/example", "destination.invalid_url", "HOST:PORT"),
        ("canal://127.0.0.1/example?clients=1,x", "destination.invalid_option", "clients"),
        ("canal://127.0.0.1/example?idle-timeout=0", "destination.invalid_option", "idle-timeout"),
    ],
)
def test_a_wrong_url_is_refused_without_its_secret(url, code, name):
    with raises(code, name, kind=UsageError) as raised:
        CanalUrl.parse(url)
    assert "secret" not in str(raised.value)


def test_without_the_extra_the_error_gives_the_command_for_this_environment(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    for module in (
        *(f"actors.sinks.canal.{name}" for name in ("sink", "session", "subscription")),
        "protocol.canal.filter",
    ):
        monkeypatch.delitem(sys.modules, f"tailrace.{module}")
    with raises("install.missing_extra") as raised:
        sink_for("canal://127.0.0.1", PipelineConfig(["binlog.000001"]))
    assert f"{shlex.quote(sys.executable)} -m pip install 'google-re2" in raised.value.hint


def test_a_hash_from_canals_settings_stands_for_its_password(db):
    ((digest,),) = db.sql("SELECT UPPER(SHA1(UNHEX(SHA1('pw'))))")
    account = CanalUrl.parse(f"canal://me@127.0.0.1/example?password-hash={digest}").account
    assert account.accepts_login(b"me", b"pw", b"12345678")
    assert not account.accepts_login(b"me", digest.encode(), b"12345678")


def test_timestamps_are_in_the_urls_zone_or_else_in_that_of_the_canal_format(shop, tailrace, port):
    shop.sql("ALTER TABLE t ADD at TIMESTAMP(3) NULL", "SET time_zone = '+00:00'")
    shop.sql("INSERT INTO t VALUES (1, '', '2026-01-01 20:00:00.120')")
    other = ports.reserve()
    to = ("--to", f"canal://127.0.0.1:{port}/example", "--to", f"canal://127.0.0.1:{other}/own?timezone=-03:30")
    tailrace.start(shop.url, "--format", "canal?timezone=Asia/Shanghai", *to)
    for where, destination, offset in ((port, "example", "+08:00"), (other, "own", "-03:30")):
        ((expected,),) = shop.sql(f"SELECT CAST(CONVERT_TZ(at, '+00:00', '{offset}') AS CHAR) FROM t")
        with closing(Raw(where)) as raw:
            assert raw.ask(Type.SUBSCRIPTION, who(destination=destination)) == OK
            raw.send(Type.GET, who(destination=destination) + number(3, 1) + number(4, 0))
            assert expected.encode() in raw.frame()


def test_a_socket_has_ended_once_either_side_has_closed_it():
    ours, theirs = socket.socketpair()
    connection = FramedSocket(ours, 1)
    assert not connection.has_ended()
    for side in (theirs, ours):
        side.close()
        assert connection.has_ended()
