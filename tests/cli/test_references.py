"""`${env:NAME}` and `${file:PATH}` in settings, judged by the parsers that read the result, and by a real login."""

import json
import os

import pytest

from tailrace.actors.handlers.spec import HandlerSpec
from tailrace.actors.sinks.file import url as file_url
from tailrace.actors.sinks.kafka.settings import KafkaUrl
from tailrace.actors.sinks.sql.url import SqlUrl
from tailrace.actors.sinks.url import split_options
from tailrace.actors.source.url import SourceUrl
from tailrace.cli.parser import parse
from tailrace.protocol.errors import UsageError
from tailrace.settings.references import resolve
from tailrace.settings.sources import gather
from tests.cli.test_settings import RUN, config, folder  # noqa: F401
from tests.support.errors import raises

SECRET = " hunter2@:/?#&=%41+é\\\"'${env:OTHER} "


@pytest.fixture(autouse=True)
def secret(folder, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SECRET", SECRET)
    (folder / "secret").write_bytes(f"{SECRET}\r\n".encode())


@pytest.mark.parametrize("reference", ["${env:SECRET}", "${file:secret}", "${file:./secret}"])
@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("REF", str),
        ("mysql://cdc:REF@db/shop", lambda url: SourceUrl.parse(url).password.decode()),
        ("mysql://cdc:REF@db/shop", lambda url: SqlUrl.parse(url).mysql_login.password.decode()),
        ("postgresql://${env:SECRET_USER}:REF@${env:HOST}/x", lambda url: dict(SqlUrl.parse(url).libpq)["password"]),
        ("postgresql://db/x?sslmode=require&password=REF", lambda url: dict(SqlUrl.parse(url).libpq)["password"]),
        ("${env:URL}?password=REF", lambda url: dict(SqlUrl.parse(url).libpq)["password"]),
        ("kafka://cdc:REF@a,b/name", lambda url: KafkaUrl.parse(url).options["sasl.password"]),
        ("https://host/hook?a=b#secret=REF", lambda url: split_options("?" + url.partition("#")[2])[1]["secret"]),
        ("search:Search?key=REF&other=1", lambda url: split_options(url)[1]["key"]),
        ("sqlite:///REF", lambda url: SqlUrl.parse(url).database),
        ("file:REF?rotate=1MB", lambda url: file_url.parse(url)[0]),
    ],
)
def test_a_secret_arrives_exactly_wherever_it_stands(written, read, reference, monkeypatch):
    for name, value in {"SECRET_USER": "a@b", "HOST": "[::1]:5433", "URL": "postgresql://u@db/x"}.items():
        monkeypatch.setenv(name, value)
    assert read(resolve(written.replace("REF", reference), "to")) == SECRET


@pytest.mark.parametrize(
    ("written", "value", "expected"),
    [
        ("${env:V}", "mysql://u:p%40@db/x?ssl-mode=REQUIRED\n", "mysql://u:p%40@db/x?ssl-mode=REQUIRED"),
        ("${env:V}", "two\nlines \r\n\n\r", "two\nlines "),
        ("kafka://u:p@${env:V}/n", "a:1,[::1]:2", "kafka://u:p@a:1,[::1]:2/n"),
        ("https://${env:V}/?mail=a@b", "[::1]:2", "https://[::1]:2/?mail=a@b"),
        ("redis://${env:V}@h", "user:p@ss", "redis://user:p%40ss@h"),
        ("redis://h?a=1&${env:V}", "b=2&c=3", "redis://h?a=1&b=2&c=3"),
        ("${env:V}/out.jsonl", "/my files", "/my files/out.jsonl"),
        ("Bearer ${env:V}${env:V}", "a/b=", "Bearer a/b=a/b="),
        ("$${env:V} $$${env:V} $$$${file:V} $${env:", "x", "${env:V} $x $${file:V} ${env:"),
    ],
)
def test_only_parts_of_a_url_are_encoded_and_dollar_signs_can_be_escaped(written, value, expected, monkeypatch):
    monkeypatch.setenv("V", value)
    assert resolve(written, "to") == expected


@pytest.mark.parametrize("text", ["pa$$word$", "$HOME", "${HOME}", "$${HOME}", "${db}.{table}", "{env:V}", "^a$|b{2}$"])
def test_other_dollar_signs_and_braces_mean_themselves(text):
    assert resolve(text, "password") == text


def test_references_work_in_the_file_in_variables_and_in_flags(tmp_path, monkeypatch):
    handler = '[[handler]]\nuse = "a:A"\nlogins = [{key = "${file:secret}", port = 1}]'
    (tmp_path / "tailrace.toml").write_text(f'password = "${{env:TAILRACE_MY_SECRET}}"\n{handler}')
    for name, value in {"TAILRACE_MY_SECRET": SECRET, "TAILRACE_WORKERS": "${env:N}", "N": "3"}.items():
        monkeypatch.setenv(name, value)
    found = config(*RUN, "--to", "out-${env:N}.jsonl", "--state", "state-${env:N}")
    assert (found.password, found.workers, found.to, found.state) == (SECRET, 3, ["out-3.jsonl"], "state-3")
    assert HandlerSpec.unpack(found.handler[0]).options == {"logins": [{"key": SECRET, "port": 1}]}


@pytest.mark.parametrize(
    ("reference", "code", "named"),
    [
        ("${env:UNSET}", "settings.missing_value", "UNSET"),
        ("${env:EMPTY}", "settings.missing_value", "EMPTY"),
        ("${file:blank}", "settings.missing_value", "blank"),
        ("${file:absent}", "settings.unreadable_file", "absent"),
        ("${file:.}", "settings.unreadable_file", "directory"),
        ("${file:binary}", "settings.invalid_file", "binary"),
        ("${file:\0}", "settings.invalid_reference", "${file:PATH}"),
        ("${env:}", "settings.invalid_reference", "${env:NAME}"),
        ("${env:hunter2", "settings.invalid_reference", "$${env:NAME}"),
        ("${env:UNSET:-hunter2}", "settings.invalid_reference", "default"),
        ("${file:${env:SECRET}}", "settings.invalid_reference", "inside"),
    ],
)
def test_a_bad_reference_stops_only_what_uses_it_and_shows_no_secret(reference, code, named, tmp_path, monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    (tmp_path / "blank").write_text("\n")
    (tmp_path / "binary").write_text("hunter2\0")
    (tmp_path / "tailrace.toml").write_text(f"to = {json.dumps('redis://hunter2:${env:SECRET}' + reference + '@h')}")
    with raises(code, "to in tailrace.toml", named, kind=UsageError) as caught:
        config(*RUN)
    assert "hunter2" not in str(caught.value)
    assert gather(parse(["status", "--state", "here"]))["state"] == "here"
    assert config(*RUN, "--to", "out.jsonl").to == ["out.jsonl"]


def test_a_flag_cannot_replace_a_mask_whose_secret_is_missing(tmp_path):
    (tmp_path / "tailrace.toml").write_text('[[handler]]\nuse = "a:A"\nkey = "${env:UNSET}"')
    with raises("settings.missing_value", "UNSET"):
        config(*RUN, "--handler", "b:B")


def test_a_password_that_is_not_utf8_keeps_its_bytes(tmp_path):
    (tmp_path / "secret").write_bytes(b"caf\xe9")
    assert SourceUrl.parse(resolve("mysql://u:${file:secret}@db", "source")).password == b"caf\xe9"


def test_the_server_accepts_a_password_from_a_reference_in_a_setting_and_in_an_argument(shop, tailrace):
    user = f"{shop.name}_reader"
    shop.sql((f"CREATE USER {user} IDENTIFIED BY %s", [SECRET]), f"GRANT ALL ON *.* TO {user}")
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    url = shop.url.replace("root", user + ":${env:SECRET}")
    tailrace.write("tailrace.toml", f'source = "{url}"\nto = "sqlite:///copy.db"')
    tailrace.env = {name: value for name, value in os.environ.items() if name != "SECRET"}
    try:
        assert "hunter2" not in tailrace("run", "--until-end", env={"SECRET": SECRET}).stderr
        tailrace("verify", url.replace("env:SECRET", "file:secret"))
    finally:
        shop.sql(f"DROP USER {user}")
