import importlib.metadata
import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tailrace.actors.runtime import extras

ROOT = Path(__file__).parents[3]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
SOURCES = [file for folder in ("actors", "tailrace") for file in (ROOT / folder).rglob("*.py")]
USED = sorted({extra for file in SOURCES for extra in re.findall(r'\bmissing\(\s*"(\w+)",', file.read_text())})


def command(extra):
    return shlex.split(extras.missing(extra, "it is needed").hint.split(": ", 1)[1])


@pytest.mark.parametrize("extra", USED)
def test_the_hint_installs_the_libraries_of_the_extra_and_not_tailrace(extra):
    assert command(extra)[:4] == [sys.executable, "-m", "pip", "install"]
    assert list(map(Requirement, command(extra)[4:])) == list(map(Requirement, EXTRAS[extra]))


def test_an_environment_without_pip_is_filled_from_outside(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert command("ray")[:-1] == ["pip", "--python", sys.executable, "install"]
    (tmp_path / "uv").touch(0o755)
    assert command("ray")[:-1] == ["uv", "pip", "install", "--python", sys.executable]


def test_files_that_no_installer_put_there_get_the_command_for_a_clone(monkeypatch):
    monkeypatch.setattr(importlib.metadata.Distribution, "discover", lambda **_: iter(()))
    assert command("kafka")[-2:] == ["install", ".[kafka]"]
