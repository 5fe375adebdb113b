import errno
import os
import socket
import threading
from contextlib import contextmanager
from urllib.parse import quote

import pytest

from tailrace.actors.source import connection
from tailrace.actors.source.errors import ServerError, SourceConnectionError
from tailrace.protocol.errors import TailraceError, UsageError
from tests.actors.source.steps import account, connect, refusal, url
from tests.support import servers

WITH_TLS = ["mysql80", "mysql84", "mysql96", "mariadb"]


def encrypted(address):
    with connect(address) as source:
        source.check()
        return bool(source.query("SHOW STATUS LIKE 'Ssl_cipher'")[0][1])


@contextmanager
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def peer(greeting, host="127.0.0.1", family=socket.AF_INET):
    def greet():
        with listener.accept()[0] as client:
            client.sendall(greeting)

    with socket.create_server((host, 0), family=family) as listener:
        (thread := threading.Thread(target=greet, daemon=True)).start()
        yield listener.getsockname()[1]
        thread.join()


@pytest.mark.parametrize("mode", ["DISABLED", "PREFERRED"])
def test_any_password_logs_in_with_a_cold_cache(scratch, mode):
    password = "pä@ss/密#?%41 '"
    user = account(scratch, password=password)
    with connect(f"mysql://{user}:{quote(password, safe='')}@127.0.0.1:{scratch.port}?ssl-mode={mode}") as source:
        assert source.query("SELECT CURRENT_USER()") == [(f"{user}@127.0.0.1",)]


def test_a_wrong_password_names_the_user_and_is_not_worth_retrying(scratch):
    user = account(scratch, password="other")
    assert refusal(url(scratch, user), "source.login_refused", repr(user), kind=ServerError).hint


@pytest.mark.parametrize(("suffix", "sql"), [("ACCOUNT LOCK", "ACCOUNT UNLOCK"), ("PASSWORD EXPIRE", "IDENTIFIED BY")])
def test_a_locked_or_expired_account_gets_the_statement_that_fixes_it(scratch, suffix, sql):
    # MariaDB accepts an expired password at login, and refuses the first query.
    code = "source.refused" if (scratch.flavour, suffix) == ("mariadb", "PASSWORD EXPIRE") else "source.login_refused"
    assert sql in refusal(url(scratch, account(scratch, suffix=suffix)), code).hint


@pytest.mark.parametrize("flavour", WITH_TLS)
def test_each_tls_mode_does_what_it_does_in_the_mysql_client(scratch_of, keys, flavour):
    server = scratch_of(flavour)
    assert encrypted(server.url)
    assert not encrypted(f"{server.url}?ssl-mode=DISABLED")
    assert encrypted(f"{server.url}?ssl-mode=REQUIRED")
    assert encrypted(f"{server.url}?ssl-mode=VERIFY_IDENTITY&ssl-ca={keys}/ca.pem")
    refusal(f"{server.url}?ssl-ca={keys}/untrusted.pem", "source.tls_untrusted")
    refusal(f"{server.url}?ssl-mode=VERIFY_IDENTITY", "source.tls_untrusted")
    by_name = f"mysql://root@localhost:{server.port}?ssl-ca={keys}/ca.pem"
    assert encrypted(by_name)
    refusal(f"{by_name}&ssl-mode=VERIFY_IDENTITY", "source.tls_wrong_host", "localhost")


@pytest.mark.parametrize("flavour", WITH_TLS)
def test_an_account_that_requires_a_certificate_logs_in_with_one(scratch_of, keys, flavour):
    server = scratch_of(flavour)
    address = url(server, account(server, suffix="REQUIRE X509"))
    assert encrypted(f"{address}?ssl-cert={keys}/client.pem&ssl-key={keys}/client.key")
    refusal(address, "source.login_refused", "ssl-cert")
    with pytest.raises(TailraceError) as caught:  # The code depends on when the server rejects the certificate.
        connect(f"{address}?ssl-cert={keys}/untrusted.pem&ssl-key={keys}/untrusted.key")
    assert "ssl-cert" in caught.value.hint
    assert "s3cret" not in str(caught.value)


def test_a_server_without_tls_is_accepted_only_where_tls_is_merely_preferred():
    with servers.own("mariadb", "--skip-ssl") as server:
        assert not encrypted(server.url)
        refusal(f"{server.url}?ssl-mode=REQUIRED", "source.tls_not_offered")


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("ssl-ca={0}/absent.pem", ["absent.pem", os.strerror(errno.ENOENT)]),
        ("ssl-ca={0}/ca.key", ["ssl-ca", "ca.key"]),
        ("ssl-cert={0}/client.pem&ssl-key={0}/server.key", ["client.pem", "server.key"]),
    ],
)
def test_an_unusable_tls_file_is_a_usage_error(keys, options, names):
    with closed_port() as port:
        address = f"mysql://u@127.0.0.1:{port}?{options.format(keys)}"
        refusal(address, "source.invalid_tls_file", *names, kind=UsageError)


def test_an_unreachable_host_is_named_and_the_next_one_is_tried(db):
    with closed_port() as port:
        host = f"127.0.0.1:{port}"
        refusal(f"mysql://u:s3cret@{host}", "source.unreachable", host, kind=SourceConnectionError)
        with connect(f"mysql://root@127.0.0.1:{port},127.0.0.1:{db.server.port}") as source:
            assert str(source.source) == db.server.url


def test_a_silent_host_is_given_up(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"mysql://u:s3cret@127.0.0.1:{listener.getsockname()[1]}"
        refusal(address, "source.no_handshake", kind=SourceConnectionError)


@pytest.mark.parametrize(
    ("greeting", "code"),
    [
        (b"SSH-2.0-OpenSSH_9.2\r\n", "source.not_mysql"),
        (b"\x05\0\0\0\x0b\x08\x05\x1a\0", "source.not_mysql"),
        (b"\x03\0\0\0\x0ax\0", "source.not_mysql"),
        (b"\x0a\0\0\0\xff\x10\x04\x1b[2Jbad", "source.too_many_connections"),
        (b"\x50\0\0\0\x0a8.", "source.connection_lost"),
        (b"", "source.connection_lost"),
    ],
)
def test_a_peer_that_is_no_working_server_gets_a_plain_error(greeting, code):
    with peer(greeting) as port:
        error = refusal(f"mysql://u:s3cret@127.0.0.1:{port}", code)
    assert "\x1b" not in str(error)
    assert (r"\x1b[2Jbad" in error.message) == (b"\x1b" in greeting)


def test_an_ipv6_host_is_reached():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 on loopback")
    with peer(b"220 mail\r\n", "::1", socket.AF_INET6) as port:
        refusal(f"mysql://u@[::1]:{port}", "source.not_mysql", f"[::1]:{port}")


def test_a_refused_query_and_a_lost_connection_are_told_apart(any_db):
    with connect(any_db.url) as source:
        with pytest.raises(ServerError) as caught:
            source.query(f"SELECT * FROM {any_db.name}.absent")
        assert caught.value.errno == 1146
        any_db.sql(f"KILL {source.query('SELECT CONNECTION_ID()')[0][0]}")
        for _ in range(2):
            with pytest.raises(SourceConnectionError):
                source.query("SELECT SLEEP(1)")


@pytest.mark.other_version
def test_a_server_with_only_old_tls_is_used_unencrypted_unless_tls_is_required(keys):
    files = [f"--ssl-cert={keys}/server.pem", f"--ssl-key={keys}/server.key"]
    with servers.own("mysql57", "--tls-version=TLSv1.1", *files) as server:
        with connect(server.url) as source:
            assert source.query("SHOW SESSION STATUS LIKE 'Ssl_cipher'") == [("Ssl_cipher", "")]
        refusal(f"{server.url}?ssl-mode=REQUIRED", "source.tls_failed", "TLS 1.2")
