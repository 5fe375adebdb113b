import subprocess
import sys

import pytest

from tailrace.actors.source.url import Host, SourceUrl, Tls
from tailrace.protocol.errors import UsageError


def test_a_url_gives_its_parts_unescaped():
    source = SourceUrl.parse("mysql://a%40b:p%2F%C3%A4@db-1.example,[::1]:3307/my%20shop")
    assert source == ("a@b", "p/ä".encode(), (Host("db-1.example", 3306), Host("::1", 3307)), "my shop", Tls())
    assert str(source) == "mysql://a%40b@db-1.example:3306,[::1]:3307/my%20shop"


@pytest.mark.parametrize("password", ["a@b", "a/b", "a#b", "a?b", "a:b", "a+b c", "100%", "密码"])
def test_most_passwords_need_no_escapes(password):
    source = SourceUrl.parse(f"mysql://u:{password}@h/d")
    assert (source.password, source.hosts, source.database) == (password.encode(), (Host("h"),), "d")


def test_a_password_given_apart_is_taken_as_it_is_and_never_shown():
    source = SourceUrl.parse("mysql://u@h", "s3cret%41")
    assert source.password == b"s3cret%41"
    assert "s3cret" not in f"{source} {source!r}"
    with pytest.raises(UsageError, match="both"):
        SourceUrl.parse("mysql://u:one@h", "two")


def test_a_ca_alone_means_verify_ca_as_in_the_mysql_client():
    assert SourceUrl.parse("mysql://u@h?ssl-ca=/a%20b.pem").tls == Tls("VERIFY_CA", "/a b.pem")
    assert SourceUrl.parse("mysql://u@h/?ssl_mode=required").tls == Tls("REQUIRED")


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgres://u:s3cret@h", "not a mysql://"),
        ("mysql://u:s3cret", "no user"),
        ("mysql://u:s3cret@", "no valid host"),
        ("mysql://u@h:s3cret", "no valid host"),
        ("mysql://u:s3cret@h:65536", "no valid host"),
        ("mysql://u:s3cret@::1", "brackets"),
        ("mysql://u:s3cret@h/d?ssl-ca=a@b", "where the host starts"),
        ("mysql://u:s3cret@h/%ff", "not UTF-8"),
        ("mysql://u%00:s3cret@h", "control character"),
        ("mysql://u@h?password=s3cret", "unknown option 'password'"),
        ("mysql://u@h?ssl-mode=on", "VERIFY_IDENTITY"),
        ("mysql://u@h?ssl-mode=REQUIRED&ssl-mode=DISABLED", "one value"),
        ("mysql://u@h?ssl-mode=VERIFY_CA", "needs ssl-ca"),
        ("mysql://u@h?ssl-mode=REQUIRED&ssl-ca=a", "would ignore ssl-ca"),
        ("mysql://u@h?ssl-mode=DISABLED&ssl-cert=a", "would ignore ssl-cert"),
        ("mysql://u@h?ssl-key=a", "needs ssl-cert"),
    ],
)
def test_a_bad_url_is_refused_without_repeating_its_password(url, words):
    with pytest.raises(UsageError, match=words) as caught:
        SourceUrl.parse(url)
    assert "s3cret" not in str(caught.value)


def test_the_command_line_reads_a_url_and_a_start_without_loading_the_driver():
    code = "import sys, tailrace.actors.source.url, tailrace.protocol.binlog.seek.start_position; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pymysql", "ssl"} & set(loaded)
