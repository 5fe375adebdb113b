import socket
import threading
from contextlib import contextmanager
from urllib.parse import quote

import pytest

from tailrace.actors.source import connection
from tailrace.actors.source.errors import ServerError, SourceConnectionError
from tailrace.protocol.errors import UsageError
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
    message = refusal(url(scratch, user), ServerError)
    assert f"refused the login of '{user}'" in message
    assert "Check the user and the password" in message


@pytest.mark.parametrize(
    ("suffix", "remedy"), [("ACCOUNT LOCK", "ACCOUNT UNLOCK"), ("PASSWORD EXPIRE", "new password")]
)
def test_a_locked_or_expired_account_gets_its_remedy(scratch, suffix, remedy):
    assert remedy in refusal(url(scratch, account(scratch, suffix=suffix)))


@pytest.mark.parametrize("flavour", WITH_TLS)
def test_each_tls_mode_does_what_it_does_in_the_mysql_client(scratch_of, keys, flavour):
    server = scratch_of(flavour)
    assert encrypted(server.url)
    assert not encrypted(f"{server.url}?ssl-mode=DISABLED")
    assert encrypted(f"{server.url}?ssl-mode=REQUIRED")
    assert encrypted(f"{server.url}?ssl-mode=VERIFY_IDENTITY&ssl-ca={keys}/ca.pem")
    assert "is not trusted" in refusal(f"{server.url}?ssl-ca={keys}/stranger.pem")
    assert "is not trusted" in refusal(f"{server.url}?ssl-mode=VERIFY_IDENTITY")
    by_name = f"mysql://root@localhost:{server.port}?ssl-ca={keys}/ca.pem"
    assert encrypted(by_name)
    assert "not made out to localhost" in refusal(f"{by_name}&ssl-mode=VERIFY_IDENTITY")


@pytest.mark.parametrize("flavour", WITH_TLS)
def test_an_account_that_requires_a_certificate_logs_in_with_one(scratch_of, keys, flavour):
    server = scratch_of(flavour)
    address = url(server, account(server, suffix="REQUIRE X509"))
    assert encrypted(f"{address}?ssl-cert={keys}/client.pem&ssl-key={keys}/client.key")
    assert "ssl-cert" in refusal(address)
    assert "ssl-cert" in refusal(f"{address}?ssl-cert={keys}/stranger.pem&ssl-key={keys}/stranger.key")


def test_a_server_without_tls_is_accepted_only_where_tls_is_merely_preferred():
    with servers.own("mariadb", "--skip-ssl") as server:
        assert not encrypted(server.url)
        assert "does not offer TLS" in refusal(f"{server.url}?ssl-mode=REQUIRED")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("ssl-ca={0}/absent.pem", "No such file"),
        ("ssl-ca={0}/ca.key", "PEM certificates"),
        ("ssl-cert={0}/client.pem&ssl-key={0}/server.key", "its key"),
    ],
)
def test_an_unusable_tls_file_is_a_usage_error(keys, options, words):
    with closed_port() as port:
        assert words in refusal(f"mysql://u@127.0.0.1:{port}?{options.format(keys)}", UsageError)


def test_an_unreachable_host_is_named_and_the_next_one_is_tried(db):
    with closed_port() as port:
        assert f"cannot reach a server at 127.0.0.1:{port}" in refusal(
            f"mysql://u:s3cret@127.0.0.1:{port}", SourceConnectionError
        )
        with connect(f"mysql://root@127.0.0.1:{port},127.0.0.1:{db.server.port}") as source:
            assert str(source.source) == db.server.url


def test_a_silent_host_is_given_up(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "said nothing" in refusal(
            f"mysql://u:s3cret@127.0.0.1:{listener.getsockname()[1]}", SourceConnectionError
        )


@pytest.mark.parametrize(
    ("greeting", "words"),
    [
        (b"SSH-2.0-OpenSSH_9.2\r\n", "not a MySQL"),
        (b"\x05\0\0\0\x0b\x08\x05\x1a\0", "not a MySQL"),
        (b"\x03\0\0\0\x0ax\0", "not a MySQL"),
        (b"\x0a\0\0\0\xff\x10\x04\x1b[2Jbad", r"\x1b[2Jbad"),
        (b"\x50\0\0\0\x0a8.", "was lost"),
        (b"", "was lost"),
    ],
)
def test_a_peer_that_is_no_working_server_gets_a_plain_error(greeting, words):
    with peer(greeting) as port:
        assert words in refusal(f"mysql://u:s3cret@127.0.0.1:{port}")


def test_an_ipv6_host_is_reached():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 on loopback")
    with peer(b"220 mail\r\n", "::1", socket.AF_INET6) as port:
        assert f"what answers at [::1]:{port}" in refusal(f"mysql://u@[::1]:{port}")


def test_a_refused_query_and_a_lost_link_are_told_apart(any_db):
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
        assert "TLS 1.2" in refusal(f"{server.url}?ssl-mode=REQUIRED")
