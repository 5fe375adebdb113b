"""The source of a recorded stream. A new server becomes the recorded one by taking its binlog, identity and tables."""

import shutil
import subprocess
from contextlib import chdir

from pymysql.constants import CLIENT

from tests.support import oracle, servers

DATABASE = "shop"

# Tailrace knows a MySQL server by its UUID, and a MariaDB server by its id and the path of its data folder.
_UUID = "7a11ace0-0000-4000-8000-000000000001"
_OPTIONS = {
    "mysql57": (),
    "mysql84": ("--gtid-mode=ON", "--enforce-gtid-consistency=ON"),
    "mariadb": ("--datadir=/proc/self/cwd",),
}


def dump(server, database):
    """SQL that fills an empty database."""
    login = ["--no-defaults", "--host=127.0.0.1", f"--port={server.port}", "--user=root"]
    command = ["mariadb-dump", *login, "--default-character-set=utf8mb4", "--compact", "--hex-blob", database]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def load(server, database, sql):
    """Creates the database from a dump, and writes nothing to the binlog."""
    with server.connect(client_flag=CLIENT.MULTI_STATEMENTS, ssl_disabled=True) as connection:
        name = servers.quoted(database)
        session = "SET sql_log_bin = 0, foreign_key_checks = 0, time_zone = '+00:00'"
        servers.execute(connection, [session, f"CREATE DATABASE {name} CHARACTER SET utf8mb4", f"USE {name}"])
        with connection.cursor() as cursor:
            cursor.execute(sql)
            while cursor.nextset():
                pass


class Source(servers.Server):
    """Every one of a flavour has the same identity. `saved` is a folder that `save` wrote.

    Its binlog has no column names, so Tailrace can read rows only with the definitions that it stored.
    """

    def __init__(self, flavour, saved=None):
        super().__init__(servers.program(flavour), "--server-id=1", *_OPTIONS[flavour])
        self._saved = saved

    def start(self):
        (self.datadir / "auto.cnf").write_text(f"[auto]\nserver-uuid={_UUID}\n")
        if self._saved:
            files = sorted(self._saved.glob("binlog.*"))
            for file in files:
                shutil.copyfile(file, self.datadir / file.name)  # with a new time, or the server would expire it
            (self.datadir / "binlog.index").write_text("".join(f"./{file.name}\n" for file in files))
        with chdir(self.datadir):
            super().start()
        if self._saved:
            load(self, DATABASE, (self._saved / "tables.sql").read_bytes())

    def save(self, folder, first_file):
        """Earlier binlog files are left out, as if purged, so what they held can only come from the state folder."""
        folder.mkdir()
        self.sql("FLUSH BINARY LOGS")
        for file, *_ in self.sql("SHOW BINARY LOGS")[:-1]:
            if file >= first_file:
                shutil.copyfile(self.datadir / file, folder / file)
        (folder / "tables.sql").write_bytes(dump(self, DATABASE))

    def tables(self):
        with oracle.connect(self) as connection:
            return oracle.tables(connection, DATABASE)
