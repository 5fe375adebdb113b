"""`python -m tests.demo.record` records the demo's shop.binlog again from shop.sql."""

import shutil

from tailrace.demo import programs, shop
from tailrace.demo.server import ThrowawayServer, full_metadata


def record(target):
    """Run every step on MySQL 8.4, and save the binlog at `target`."""
    program = programs.obtain("mysql84", print)
    with ThrowawayServer(program, *full_metadata(program)) as server, shop.connect(server) as connection:
        for _, *statements in shop.steps():
            shop.execute(connection, *statements)
        file, *_ = shop.execute(connection, "SHOW BINARY LOGS")[-1]
        shop.execute(connection, "FLUSH BINARY LOGS")
        shutil.copyfile(server.datadir / file, target)


if __name__ == "__main__":
    record(shop.RECORDING)
