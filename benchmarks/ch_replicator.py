"""mysql_ch_replicator, the peer for ClickHouse, in an environment of its own. As a script, it reads a binlog."""

import json
import subprocess
import sys
import time
from pathlib import Path

PACKAGE = "mysql_ch_replicator==0.1.16"
_MARKER = "zz_end"


def configure(folder, workload, clickhouse_port, password):
    """Its defaults, but for what it needs to connect. YAML is a superset of JSON."""
    settings = {
        "mysql": {"host": "127.0.0.1", "port": workload.db.server.port, "user": "root", "password": ""},
        "clickhouse": {"host": "127.0.0.1", "port": clickhouse_port, "user": "default", "password": password},
        "binlog_replicator": {"data_dir": str(folder / "binlog")},
        "databases": workload.db.name,
        "log_level": "warning",
    }
    (folder / "binlog").mkdir()
    (folder / "config.yaml").write_text(json.dumps(settings))


def snapshot(home, folder, database):
    command = [home / "bin/mysql_ch_replicator", "db_replicator", "--db", database, "--initial_only", "true"]
    return subprocess.Popen(command, cwd=folder)


def follow(home, folder, database, start):
    """The tables must exist. It ends when the workload's last row has arrived."""
    return subprocess.Popen([home / "bin/python", __file__, database, start], cwd=folder)


def _follow(database, start):
    import clickhouse_connect

    login = json.loads(Path("config.yaml").read_text())["clickhouse"]
    client = clickhouse_connect.get_client(**login)
    file, _, pos = start.partition(":")
    position = dict.fromkeys(("last_seen_transaction", "prev_last_seen_transaction"), (file, int(pos)))
    Path("binlog/state.json").write_text(json.dumps(position))
    program = Path(sys.executable).with_name("mysql_ch_replicator")
    processes = [subprocess.Popen([program, "db_replicator", "--db", database, "--skip_initial_replication"])]

    def wait_for(condition):
        while not condition():
            if any(each.poll() is not None for each in processes):
                sys.exit("error: mysql_ch_replicator has ended")
            time.sleep(0.25)

    try:
        # It starts after the last event that its binlog reader has saved, so that reader must come second.
        wait_for(Path("binlog", database, "state.pckl").exists)
        processes.append(subprocess.Popen([program, "binlog_replicator"]))
        wait_for(lambda: client.command(f"SELECT count() FROM {database}.{_MARKER}"))
    finally:
        for each in processes:
            each.terminate()
        for each in processes:
            each.wait()


if __name__ == "__main__":
    _follow(*sys.argv[1:])
