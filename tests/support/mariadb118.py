"""MariaDB 11.8 from Debian 13, unpacked once into the cache with the C library that it needs.

Nothing is installed, so it runs beside the system's own MariaDB, on any release of Debian. The packages come from the
mirror that apt already uses, or from the URL in `DEBIAN_MIRROR`.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tailrace.demo import programs

_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"
_PACKAGES = ("mariadb-server-core", "mariadb-client")
_PROGRAMS = ("sbin/mariadbd", "bin/mariadb", "bin/mariadb-dump", "bin/my_print_defaults", "bin/resolveip")


def obtain():
    """Raises NoServerError, as `programs.obtain` does."""
    root = programs.cache() / "servers/mariadb118"
    with programs.locked(root):
        if not root.exists():
            with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
                _unpack(Path(scratch))
                _wrap(Path(scratch, "root"), root)
                Path(scratch, "root").rename(root)
    if found := programs.Program.at(root / "usr/sbin/mariadbd"):
        return found
    raise programs.NoServerError(f"the server in {root} does not run; delete that folder to fetch it again")


def _unpack(scratch):
    """Runs apt with lists of its own and no installed packages, so that it downloads every dependency."""
    if not shutil.which("apt-get"):
        raise programs.NoServerError("it is fetched with apt-get, which is not on PATH")
    (scratch / "sources.list").write_text(f"deb [signed-by={_KEYS}] {_mirror()} trixie main\n")
    for folder in ("lists/partial", "archives/partial"):
        (scratch / folder).mkdir(parents=True)
    settings = {
        "Dir::Etc::sourcelist": scratch / "sources.list",
        "Dir::Etc::sourceparts": "-",
        "Dir::State::lists": scratch / "lists",
        "Dir::State::status": "/dev/null",
        "Dir::Cache": scratch,
        "Debug::NoLocking": "true",
    }
    apt = ["apt-get", "-qy", *(f"-o{name}={value}" for name, value in settings.items())]
    _run(*apt, "update")
    _run(*apt, "install", "--download-only", "--no-install-recommends", *_PACKAGES)
    for package in (scratch / "archives").glob("*.deb"):
        _run("dpkg-deb", "-x", package, scratch / "root")


def _mirror():
    listing = ("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    if mirrors := (os.environ.get("DEBIAN_MIRROR") or _run(*listing)).split():
        return mirrors[0]
    raise programs.NoServerError("apt knows no Debian mirror; run apt-get update, or set DEBIAN_MIRROR")


def _wrap(unpacked, root):
    """Replaces each program by a script that starts it with Debian 13's loader, as it will lie under `root`."""
    loader = root / next(unpacked.glob("usr/lib/*-linux-gnu/ld-linux*")).relative_to(unpacked)
    for name in _PROGRAMS:
        program = unpacked / "usr" / name
        program.rename(f"{program}.real")
        command = shlex.join(map(str, (loader, "--library-path", loader.parent, root / f"usr/{name}.real")))
        messages = f" --lc-messages-dir={shlex.quote(f'{root}/usr/share/mariadb')}" if name == "sbin/mariadbd" else ""
        program.write_text(f'#!/bin/sh\nexec {command} "$@"{messages}\n')
        program.chmod(0o755)
    # The script that makes a data folder would otherwise take the system's server.
    script = unpacked / "usr/bin/mariadb-install-db"
    script.write_text(script.read_text().replace('\nbasedir=""\n', f"\nbasedir={shlex.quote(f'{root}/usr')}\n", 1))


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise programs.NoServerError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
