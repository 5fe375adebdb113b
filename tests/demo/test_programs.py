import pytest

from tailrace.demo import programs
from tests.support import servers
from tests.support.errors import raises

# Stands in for micromamba: `create -qy -p PREFIX ...`.
INSTALLER = """#!/bin/sh
PATH=/usr/bin:/bin
mkdir -p "$4/bin"
printf '#!/bin/sh\\necho mysqld Ver 8.4.2 for Linux\\n' >"$4/bin/mysqld"
chmod +x "$4/bin/mysqld"
[ -z "$CUT" ] || { echo "the link was cut"; exit 1; }
"""


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    (tmp_path / "micromamba").write_text(INSTALLER)
    (tmp_path / "micromamba").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(programs, "SYSTEM_FOLDERS", ())


def test_a_server_is_fetched_once(bare_machine):
    said = []
    assert programs.obtain("mysql84", said.append) == programs.obtain("mysql84", said.append)
    assert len(said) == 1


def test_an_interrupted_fetch_is_not_taken_for_a_server(bare_machine, monkeypatch):
    monkeypatch.setenv("CUT", "yes")
    with raises("demo.no_server", "micromamba", "the link was cut"):
        programs.obtain("mysql84", print)
    assert list(programs.installed()) == []
    monkeypatch.delenv("CUT")
    assert programs.obtain("mysql84", print).version == (8, 4, 2)


def test_mariadb_cannot_be_fetched_and_the_error_says_how_to_get_it(bare_machine):
    with raises("demo.no_server", "mariadb") as raised:
        programs.obtain("mariadb", print)
    assert raised.value.hint


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_a_missing_server_fails_in_ci_and_skips_elsewhere(ci, outcome, monkeypatch):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="no mysql10 server") as raised:
        servers.program("mysql10")
    assert raised.type is outcome
