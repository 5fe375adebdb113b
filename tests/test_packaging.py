"""The ways in which users get Tailrace: a clone's `bin/tailrace`, and a wheel."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.demo.test_show import STORY, story

ROOT = Path(__file__).parent.parent
SOURCES = ("actors", "bin", "protocol", "tailrace")
FILES = ("LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "setup.cfg", "setup.py")
CCACHE = Path("/usr/lib/ccache")

pytestmark = pytest.mark.timeout(600)


def run(*command, cwd, **variables):
    return subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)


def succeed(*command, cwd, **variables):
    done = run(*command, cwd=cwd, **variables)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def clone(tmp_path):
    """The sources, with nothing that a build made."""
    folder = tmp_path / "a clone"
    for name in SOURCES:
        shutil.copytree(
            ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so", "*.c", "*.cpp", "__pycache__")
        )
    for name in FILES:
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """A folder outside the clone. Builds take from ccache what the install compiled, or else skip optimisation."""
    if CCACHE.is_dir():
        same_python = Path(sys.executable).resolve().parent
        monkeypatch.setenv("PATH", f"{CCACHE}:{same_python}", prepend=":")
    else:
        monkeypatch.setenv("CXX", script(tmp_path / "quick-c++", 'exec c++ "$@" -O0'))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    (tmp_path / "elsewhere").mkdir()
    return tmp_path / "elsewhere"


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_runs_the_demo_outside_the_checkout(clone, elsewhere):
    succeed(sys.executable, "-m", "build", "--outdir", elsewhere, clone, cwd=elsewhere)
    shutil.rmtree(clone)
    (wheel,) = elsewhere.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"tailrace"}
    assert {"tailrace/py.typed", "tailrace/demo/shop.binlog"} <= set(names)
    succeed(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=elsewhere)
    succeed(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", wheel, cwd=elsewhere)
    assert story(succeed("venv/bin/tailrace", "demo", cwd=elsewhere).stdout) == STORY


@pytest.mark.slow
def test_bin_tailrace_installs_itself_once_and_again_when_a_compiled_source_changes(clone, elsewhere):
    tailrace = clone / "bin/tailrace"
    first = succeed(tailrace, "demo", cwd=elsewhere)
    assert "Installing" in first.stderr
    assert story(first.stdout) == STORY

    shutil.copy(clone / "tailrace/demo/shop.binlog", elsewhere)
    second = succeed(tailrace, "run", "shop.binlog", "--to", "out.jsonl", cwd=elsewhere)
    assert "Installing" not in second.stderr
    assert story((elsewhere / "out.jsonl").read_text()) == STORY

    with (clone / "protocol/_core/buffers.pxd").open("a") as source:
        source.write("\nthis is not Cython!\n")
    third = run(tailrace, "--help", cwd=elsewhere)
    assert (third.returncode, third.stdout) == (1, "")
    assert "this is not Cython!" in third.stderr


@pytest.mark.parametrize(("variable", "missing"), [("PYTHON", "Python 3.11 or later"), ("CXX", "no C++ compiler")])
def test_bin_tailrace_names_a_missing_prerequisite_before_it_writes_anything(variable, missing, clone):
    done = run("bin/tailrace", "demo", cwd=clone, **{variable: "not-installed"})
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: ")
    assert missing in done.stderr
    assert not (clone / ".venv").exists()
