import os
import re

import pytest

from tailrace.actors.sinks import registry
from tailrace.cli.parser import parse
from tailrace.protocol.errors import UsageError
from tailrace.settings.pipeline import config_of
from tailrace.settings.sources import gather
from tailrace.settings.table import SETTINGS
from tailrace.settings.values import parse_value
from tests.support.errors import raises

URL = "mysql://reader@127.0.0.1:1/shop"
RUN = (URL, "--snapshot", "never")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("TAILRACE_")]:
        monkeypatch.delenv(name)
    return tmp_path


def config(*arguments):
    return config_of(gather(parse(["run", *arguments])))


def test_a_flag_beats_a_variable_which_beats_the_file(folder, monkeypatch):
    (folder / "tailrace.toml").write_text(f'source = "{URL}"\nsnapshot = "never"\nworkers = 2\nstore_size = "2MB"')
    assert (config().workers, config().store_size) == (2, 2 << 20)
    monkeypatch.setenv("TAILRACE_WORKERS", "3")
    assert config().workers == 3
    assert config("--workers", "4").workers == 4


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_is_read_as_editors_save_it(folder, encoding):
    text = 'tables = ["café.*", "!café.tmp"]\r\nfrom = 2026-03-01T10:30:00+01:00\r\nuntil-end = true\r\nto = "a"\r\n'
    (folder / "other.toml").write_bytes(text.encode(encoding))
    found = config(URL, "--config", "other.toml")
    assert (found.tables, found.start) == ("café.*,!café.tmp", "2026-03-01T09:30:00Z")
    assert (found.until_end, found.to, found.snapshot) == (True, ["a"], "never")


def test_variables_hold_lists(monkeypatch):
    monkeypatch.setenv("TAILRACE_HANDLER", "a:A, b:B")
    monkeypatch.setenv("TAILRACE_TO", '["a,b", "-"]')
    monkeypatch.setenv("TAILRACE_SERVICE_HOST", "set by Kubernetes")
    assert (config(*RUN).handler, config(*RUN).to) == (["a:A", "b:B"], ["a,b", "-"])


def test_a_password_file_loses_only_its_last_line_end(folder):
    (folder / "secret").write_text(" p@ss \n")
    assert config(*RUN, "--password-file", "secret").password == " p@ss "


def test_standard_output_is_the_default_unless_there_is_a_consumer():
    assert config(*RUN).to == ["-"]
    assert config(*RUN, "--consumer", "search").to == config(*RUN, "--to", "none").to == []


@pytest.mark.parametrize(
    ("arguments", "code", "name"),
    [
        ((), "settings.missing_value", "tailrace run"),
        ((*RUN, "--config", "mysql://u:secret@h"), "settings.unreadable_file", "settings file must be a path"),
        ((*RUN, "--worker", "2"), "settings.unknown_flag", "--workers"),
        ((*RUN, "--workers", "257"), "settings.invalid_value", "--workers"),
        ((*RUN, "--store-size", "lots"), "settings.invalid_value", "--store-size"),
        ((*RUN, "--tables", "a.*", "--tables", "b.*"), "settings.invalid_arguments", "--tables"),
        ((*RUN, "--tables", "orders"), "settings.invalid_table_pattern", "DATABASE.TABLE"),
        ((*RUN, "--handler", "mask.py:Mask"), "handler.unknown", "MODULE:CLASS"),
        ((*RUN, "--to", "a", "--to", "./a"), "settings.duplicate_destination", "file:a"),
        ((*RUN, "--to", "a", "--to", "none"), "settings.conflict", "--to none"),
        ((*RUN, "--consumer", "file:a"), "consumer.invalid_name", "file:a"),
        ((*RUN, "--snapshot-delay", "1s"), "settings.conflict", "--snapshot-delay"),
        ((*RUN, "--config", "missing.toml"), "settings.unreadable_file", "missing.toml"),
        ((*RUN, "out.jsonl"), "settings.conflict", "--to"),
        ((URL, "--from", "now", "--snapshot", "only"), "settings.conflict", "--snapshot only"),
    ],
)
def test_no_flag_is_ignored_or_misread(arguments, code, name):
    with raises(code, name, kind=UsageError):
        config(*arguments)


@pytest.mark.parametrize(
    ("text", "code", "name"),
    [
        (b"tabels = 'a.*'", "settings.unknown_setting", "tables"),
        (b"[run]\nworkers = 2", "settings.unknown_setting", "[heading]"),
        (b"workers = true", "settings.invalid_value", "workers in tailrace.toml"),
        (b"until-end = true\nuntil_end = false", "settings.invalid_file", "until-end"),
        (b"workers: 2", "settings.invalid_file", "line 1"),
        (b"\ntables = 'caf\xe9.*'", "settings.invalid_file", "line 2"),
        (b"to = " + b"[" * 5000, "settings.invalid_file", "TOML"),
    ],
    ids=range(7),
)
def test_a_wrong_file_is_refused_with_its_cause(folder, text, code, name):
    (folder / "tailrace.toml").write_bytes(text)
    with raises(code, name, kind=UsageError):
        config(*RUN)


def test_an_unknown_variable_is_refused(monkeypatch):
    monkeypatch.setenv("TAILRACE_WORKER", "2")
    with raises("settings.unknown_setting", "TAILRACE_WORKERS", kind=UsageError):
        config(*RUN)


@pytest.mark.parametrize(
    "arguments",
    [
        ["mysql://u:hunter2@h/db"],
        ["status", "mysql://u:hunter2@h/db"],
        ["run", "u:hunter2@h/db"],
        ["run", URL, "--password=hunter2"],
        ["run", URL, "-phunter2"],
    ],
)
def test_no_usage_error_repeats_a_password(arguments):
    with pytest.raises(UsageError) as caught:
        config_of(gather(parse(arguments)))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "code", "name"),
    [
        ("workers\u00a0= 2", "settings.invalid_file", "no-break"),
        ("workers = 2\rstate = 'a'\r", "settings.invalid_file", "CRLF"),
        ("```toml\nworkers = 2\n```", "settings.invalid_file", "Markdown"),
        ("[[handlers]]\nuse = 'mask'", "settings.unknown_setting", "[[handler]]"),
        ("[[handler]]\nuse = 'drop-tables'\ntables = 'a.b'", "settings.conflict", "--handler"),
    ],
)
def test_a_mistake_in_the_file_is_named(folder, text, code, name):
    (folder / "tailrace.toml").write_bytes(text.encode())
    with raises(code, name, kind=UsageError):
        config(*RUN, "--handler", "a:A")


@pytest.mark.parametrize("place", ["flag", "variable", "file", "list"])
def test_blank_tables_mean_the_default_to_every_command(folder, monkeypatch, place):
    (folder / "tailrace.toml").write_text({"file": 'tables = " \\t"', "list": 'tables = [" "]'}.get(place, ""))
    monkeypatch.setenv("TAILRACE_TABLES", " " if place == "variable" else "")
    flag = ("--tables", "\N{NO-BREAK SPACE} ") if place == "flag" else ()
    for command in (("run", URL), ("doctor", URL), ("verify", URL, "sqlite:///copy.db")):
        assert gather(parse([*command, *flag]))["tables"] == ""


@pytest.mark.parametrize("name", sorted(SETTINGS.keys() - {"tables", "password"}))
def test_no_other_setting_takes_a_blank_value(folder, monkeypatch, name):
    (folder / "blank.toml").write_text(f'{name} = " "')
    with raises("settings.invalid_value", f"{name} in blank.toml", kind=UsageError):
        gather({"config": "blank.toml"})
    monkeypatch.setenv(SETTINGS[name].variable, " ")
    with raises("settings.invalid_value", SETTINGS[name].variable, kind=UsageError):
        gather({})


def test_an_encoding_error_does_not_quote_the_value():
    with raises("settings.invalid_value", "--key") as raised:
        parse_value(str.encode, "hunter2\ud800", "--key")
    assert "hunter2" not in str(raised.value)


def test_a_password_may_be_blank(monkeypatch):
    monkeypatch.setenv("TAILRACE_PASSWORD", " ")
    assert config(*RUN).password == " "


def test_the_help_lists_every_kind_of_destination(capsys, monkeypatch):
    monkeypatch.setattr(registry, "installed_sinks", lambda: {"search": "search:Sink"})
    with pytest.raises(SystemExit):
        parse(["run", "--help"])
    listed = re.findall(r"([\w+]+)://(?:,|$)", capsys.readouterr().out)
    assert {"kafka", "postgresql", "search", *registry.SCHEMES} == set(listed)
