import subprocess
import sys

import pytest

from tailrace.actors.source.url import SourceUrl, Tls
from tailrace.protocol.errors import UsageError
from tailrace.protocol.urls import HostPort
from tests.support.errors import raises


def test_a_url_gives_its_parts_unescaped():
    source = SourceUrl.parse("mysql://a%40b:p%2F%C3%A4@db-1.example,[::1]:3307/my%20shop")
    assert source == ("a@b", "p/ä".encode(), (HostPort("db-1.example", 3306), HostPort("::1", 3307)), "my shop", Tls())
    assert str(source) == "mysql://a%40b@db-1.example:3306,[::1]:3307/my%20shop"


@pytest.mark.parametrize("password", ["a@b", "a/b", "a#b", "a?b", "a:b", "a+b c", "100%", "密码"])
def test_most_passwords_need_no_escapes(password):
    source = SourceUrl.parse(f"mysql://u:{password}@h/d")
    assert (source.password, source.hosts, source.database) == (password.encode(), (HostPort("h", 3306),), "d")


def test_a_password_given_apart_is_taken_as_it_is_and_never_shown():
    source = SourceUrl.parse("mysql://u@h", "s3cret%41")
    assert source.password == b"s3cret%41"
    assert "s3cret" not in f"{source} {source!r}"
    with raises("source.invalid_url", kind=UsageError) as caught:
        SourceUrl.parse("mysql://u:s3cret@h", "s3cret")
    assert "password" in caught.value.message
    assert "s3cret" not in str(caught.value)


def test_a_ca_alone_means_verify_ca_as_in_the_mysql_client():
    assert SourceUrl.parse("mysql://u@h?ssl-ca=/a%20b.pem").tls == Tls("VERIFY_CA", "/a b.pem")
    assert SourceUrl.parse("mysql://u@h/?ssl_mode=required").tls == Tls("REQUIRED")


@pytest.mark.parametrize("role", ["source", "destination"])
@pytest.mark.parametrize(
    ("url", "code", "name"),
    [
        ("postgres://u:s3cret@h", "invalid_url", "mysql://"),
        ("mysql://u:s3cret", "invalid_url", "user"),
        ("mysql://u:s3cret@", "invalid_url", "host"),
        ("mysql://u@h:s3cret", "invalid_url", "port"),
        ("mysql://u:s3cret@h:65536", "invalid_url", "port"),
        ("mysql://u:s3cret@a..b", "invalid_url", "host"),
        ("mysql://u:s3cret@::1", "invalid_url", "host"),
        ("mysql://u:s3cret@h/d?ssl-ca=a@b", "invalid_url", "@"),
        ("mysql://u:s3cret@h/%ff", "invalid_url", "database"),
        ("mysql://u%00:s3cret@h", "invalid_url", "user"),
        ("mysql://u@h?password=s3cret", "unknown_option", "'password'"),
        ("mysql://u@h?ssl-mode=on", "invalid_option", "ssl-mode"),
        ("mysql://u@h?ssl-mode=REQUIRED&ssl-mode=DISABLED", "invalid_option", "ssl-mode"),
        ("mysql://u@h?ssl-mode=VERIFY_CA", "invalid_option", "VERIFY_CA"),
        ("mysql://u@h?ssl-mode=REQUIRED&ssl-ca=a", "invalid_option", "ssl-ca"),
        ("mysql://u@h?ssl-mode=DISABLED&ssl-cert=a", "invalid_option", "ssl-cert"),
        ("mysql://u@h?ssl-key=a", "invalid_option", "ssl-key"),
    ],
)
def test_a_bad_url_is_refused_without_repeating_its_password(url, code, name, role):
    with raises(f"{role}.{code}", role, kind=UsageError) as caught:
        SourceUrl.parse(url, role=role)
    assert name in caught.value.message
    assert "s3cret" not in str(caught.value)


def test_each_fault_of_a_url_has_its_own_message():
    urls = ["postgres://u@h", "mysql://h", "mysql://u@::1", "mysql://u@h/a@b", "mysql://u@h/%ff", "mysql://u@h/%00"]
    queries = ["mode=on", "ca=", "mode=VERIFY_CA", "mode=REQUIRED&ssl-ca=a", "mode=DISABLED&ssl-cert=a", "key=a"]
    errors = {}
    for url in [*urls, *(f"mysql://u@h?ssl-{query}" for query in queries)]:
        with pytest.raises(UsageError) as caught:
            SourceUrl.parse(url)
        errors[url] = caught.value
    assert len({error.message for error in errors.values()}) == len(errors)
    assert "[::1]:3306" in errors["mysql://u@::1"].hint
    assert "VERIFY_IDENTITY" in errors["mysql://u@h?ssl-mode=on"].hint


def test_the_command_line_reads_a_url_and_a_start_without_loading_the_driver():
    code = "import sys, tailrace.actors.source.url, tailrace.protocol.binlog.seek.start_position; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pymysql", "ssl"} & set(loaded)
