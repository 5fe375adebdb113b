"""Records a release into a folder beside this file, named after its version.

    .venv/bin/python -m tests.release.record /path/to/its/venv/bin/tailrace [NAME ...]

NAME is `surface` or a recording, such as `snapshot-mariadb`; the default is all. It needs the servers of the tests,
`mariadb-dump` and `pg_dump`.
"""

import argparse
import json
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from tests.release import HOME, listing, scenarios, tour
from tests.support import cluster, servers


def _surface(folder, python):
    api = json.loads(subprocess.check_output([python, "-P", HOME / "api.py"], cwd=folder))
    with closing(servers.shared().database()) as db:
        lists = listing.record(cluster.Tailrace(folder), db.url)
    return api | lists | {"output": tour.record(folder)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", type=Path, help="the release's `tailrace`, with its `python` beside it")
    parser.add_argument("names", nargs="*", metavar="NAME", default=["surface", *scenarios.RECORDINGS])
    given = parser.parse_args()
    python = given.command.absolute().with_name("python")
    cluster.COMMAND[:] = [str(given.command.absolute())]
    home = HOME / subprocess.check_output([*cluster.COMMAND, "--version"], text=True).split()[-1]
    home.mkdir(exist_ok=True)
    for name in given.names:
        print(f"Recording {name}")
        with tempfile.TemporaryDirectory() as folder:
            if name == "surface":
                surface = _surface(Path(folder), python)
                (home / "surface.json").write_text(json.dumps(surface, indent=1, sort_keys=True) + "\n")
            else:
                scenarios.record(name, home / f"{name}.tar.xz", Path(folder), python)


if __name__ == "__main__":
    try:
        main()
    finally:
        servers.stop_shared()
