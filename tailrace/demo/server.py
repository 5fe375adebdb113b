"""A throwaway server runs in a temporary folder, listens on loopback, and ends with the process that started it."""

import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from tailrace.demo.programs import NoServerError, Program, cache, locked

START_TIMEOUT = 120
# These make a server quick to start and to copy. Commits survive a crash of the server, but not of the machine.
SMALL_OPTIONS = (
    "--performance-schema=OFF",
    "--innodb-buffer-pool-size=64M",
    "--innodb-doublewrite=0",
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-use-native-aio=0",
    "--loose-innodb-log-file-size=16M",
    "--loose-innodb-redo-log-capacity=32M",
    "--loose-mysqlx=OFF",
)
BINLOG_OPTIONS = (
    "--log-bin=binlog",
    "--binlog-format=ROW",
    "--sync-binlog=0",
    "--max-allowed-packet=1G",
    "--character-set-server=utf8mb4",
)
# A data folder only works with the values of these that it was made with.
INITIALISE_OPTIONS = ("--lower-case-table-names", "--innodb-page-size")


def full_metadata(program: Program) -> list[str]:
    """Return the options that turn on GTIDs and full row metadata, as far as this server supports them."""
    options = [] if program.mariadb else ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]
    if program.version >= ((10, 5) if program.mariadb else (8, 0)):
        options.append("--binlog-row-metadata=FULL")
    return options


class ThrowawayServer:
    """A server that runs inside `with`. It has a row binlog, and `root` has no password. Later options win."""

    parent_folder: str | None = None
    """The server's folder is made here, or else in the temporary folder."""

    def __init__(self, program: Program, *options: str) -> None:
        self.program = program
        self.options = options
        self.port = 0
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="tailrace-server-", dir=self.parent_folder))
        self.datadir = self.folder / "data"
        self._log = self.folder / "server.log"
        watchdog = [sys.executable, "-IS", str(Path(__file__).with_name("watchdog.py")), str(self.folder)]
        self._watchdog = subprocess.Popen(
            watchdog, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
        )
        try:
            self._make_data()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        with suppress(ProcessLookupError):
            os.killpg(self._watchdog.pid, signal.SIGKILL)
        self._watchdog.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def url(self) -> str:
        """The URL at which `root` connects."""
        return f"mysql://root@127.0.0.1:{self.port}"

    @property
    def pid(self) -> int | None:
        """The server's process id, or None while it is not running."""
        return self._process.pid if self._process and self._process.poll() is None else None

    @property
    def process_group(self) -> int:
        """A process that is started in this group also ends with the server's owner."""
        return self._watchdog.pid

    def start(self) -> None:
        """Start the server, and wait until it accepts connections. After `kill()` it has the same data and port."""
        if self.pid:
            return
        first = not self.port
        for _ in range(5):
            if first:
                with socket.create_server(("127.0.0.1", 0)) as probe:
                    self.port = probe.getsockname()[1]
            if self._serve():
                return
            if "Address already in use" not in self._logged():  # Retry only if another process took the port.
                break
        raise self._failure("start")

    def kill(self) -> None:
        """Kill the server with SIGKILL."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def _serve(self) -> bool:
        process = self._spawn(
            self.program.path,
            *SMALL_OPTIONS,
            *BINLOG_OPTIONS,
            "--bind-address=127.0.0.1",
            f"--port={self.port}",
            f"--server-id={self.port}",
            "--socket=server.sock",  # relative to the data folder, whose path may be too long for a socket
            "--pid-file=server.pid",
            f"--secure-file-priv={self.folder}",
            *self._messages(),
            *self.options,
        )
        deadline = time.monotonic() + START_TIMEOUT
        while process.poll() is None and time.monotonic() < deadline:
            if "ready for connections" in self._logged():
                return True
            time.sleep(0.02)
        self.kill()
        return False

    def _messages(self) -> list[str]:
        """Return the option for the messages of conda-forge's MySQL 5.7, which reports nothing unless it finds them."""
        prefix = self.program.path.parent.parent
        folders = [prefix / "share/mysql", prefix / "share", prefix / "mysql"] if self.program.version < (8,) else []
        return [f"--lc-messages-dir={folder}" for folder in folders if (folder / "english/errmsg.sys").exists()]

    def _make_data(self) -> None:
        """Copy a data folder that is initialised only once for each program, because that takes seconds."""
        options = [option for option in self.options if option.replace("_", "-").startswith(INITIALISE_OPTIONS)]
        key = repr((self.program, self.program.path.stat().st_mtime_ns, SMALL_OPTIONS, options))
        template = cache() / "data" / f"{self.program.flavour}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
        try:
            with locked(template):
                if not template.exists():
                    self._initialise(options)
                    shutil.rmtree(partial := template.with_suffix(".partial"), ignore_errors=True)
                    shutil.copytree(self.datadir, partial)
                    partial.rename(template)
                    return
        except OSError:  # Without a usable cache, the start is only slower.
            shutil.rmtree(self.datadir, ignore_errors=True)
            self._initialise(options)
        else:
            shutil.copytree(template, self.datadir)

    def _initialise(self, options: list[str]) -> None:
        if self.program.mariadb:
            script = self.program.tool("mariadb-install-db", "mysql_install_db")
            flags = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        else:
            script, flags = self.program.path, ["--initialize-insecure"]
        process = self._spawn(script, *flags, *SMALL_OPTIONS, *options)
        with suppress(subprocess.TimeoutExpired):
            process.wait(START_TIMEOUT)
        if process.returncode != 0:
            raise self._failure("create its data folder")
        (self.datadir / "auto.cnf").unlink(missing_ok=True)  # Each copy then generates its own server UUID.
        for spare in self.datadir.glob("#innodb_redo/*_tmp"):
            spare.unlink()

    def _spawn(self, program: Path, *options: str) -> "subprocess.Popen[bytes]":
        user = ["--user=root"] if os.geteuid() == 0 else []
        # Servers that share a tmpdir delete each other's temporary tables as they start.
        folders = [f"--datadir={self.datadir}", f"--tmpdir={self.folder}"]
        command = [str(program), "--no-defaults", *user, *folders, *options]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=self.process_group
            )
        return self._process

    def _logged(self) -> str:
        return self._log.read_text(errors="replace")

    def _failure(self, step: str) -> NoServerError:
        lines = self._logged().strip().splitlines()
        relevant = [line for line in lines if "ERROR" in line][:2] or lines[-2:]
        return NoServerError(f"{self.program} did not {step}: {' '.join(relevant) or 'it gave no reason'}.")
