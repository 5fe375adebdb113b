"""The ways in which users get Tailrace: a clone's `bin/tailrace`, and a wheel."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml

from tests.demo.test_show import STORY, story
from tests.support import servers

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
def test_bin_build_wheel_makes_a_manylinux_wheel_that_works_without_a_compiler(clone, tmp_path):
    servers.program("mysql84")
    careless = {"CXX": "false", "CXXFLAGS": "-no-such-flag", "LDFLAGS": "-Wl,-rpath,/nowhere"}
    succeed(clone / "bin/build-wheel", cwd=tmp_path, PYTHON=sys.executable, **careless)
    (clone / "dist").rename(dist := tmp_path / "dist")
    shutil.rmtree(clone)
    (wheel,) = dist.glob("*.whl")
    assert f"-cp3{sys.version_info.minor}-" in wheel.name
    assert f"manylinux_2_17_{platform.machine()}" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        modules = [archive.extract(name, tmp_path / "modules") for name in names if name.endswith(".so")]
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"tailrace"}
    assert {"tailrace/py.typed", "tailrace/demo/shop.binlog"} <= set(names)
    assert not re.search(r"RPATH|RUNPATH|libstdc", succeed("readelf", "--dynamic", *modules, cwd=tmp_path).stdout)
    exported = succeed("nm", "--dynamic", "--defined-only", "--just-symbols", *modules, cwd=tmp_path).stdout
    assert sorted(exported.split()) == sorted(f"PyInit_{source.stem}" for source in (ROOT / "protocol").rglob("*.pyx"))
    succeed(ROOT / "bin/check-wheel", wheel, cwd=tmp_path)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("bin/build-wheel 3.12 3.10", "'3.10' is not one of the Python versions"),
        ("bin/test --python", "'' is not one of the Python versions"),
        ("bin/check-wheel", "name a wheel"),
        ("bin/check-wheel setup.py", "setup.py is not a wheel"),
    ],
)
def test_a_script_refuses_a_wrong_argument_before_it_fetches_anything(command, message, clone):
    done = run(*command.split(), cwd=clone, XDG_CACHE_HOME=str(clone / "cache"))
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"error: {message}")
    assert not (clone / "cache").exists()


def test_a_release_has_a_wheel_for_each_version_that_the_scripts_know():
    known = succeed("bash", "-c", 'source bin/environment.sh; echo "${python_versions[@]}"', cwd=ROOT).stdout.split()
    workflow = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())
    assert workflow["jobs"]["wheel"]["strategy"]["matrix"]["python"] == known
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"] == f">={known[0]}"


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
