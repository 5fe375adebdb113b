import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tailrace.actors.supervisor.shutdown import TIMEOUTS
from tests.support import servers
from tests.support.cluster import is_alive

UNIT = (Path(__file__).parents[1] / "ops/tailrace.service").read_text()
KEYS = dict(re.findall(r"^(\w+)=(.*)", UNIT.replace("\\\n", " "), re.M))


def test_systemd_accepts_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        servers.unavailable("no systemd-analyze")
    unit = tmp_path / "tailrace.service"
    unit.write_text(UNIT.replace("/opt/tailrace/bin/tailrace", sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "tailrace.service" not in done.stderr  # an unknown key or value is only a warning


def test_the_unit_outwaits_every_step_of_a_stop():
    assert int(KEYS["TimeoutStopSec"]) > sum(TIMEOUTS.values()) + 10


def test_its_command_runs_with_the_password_on_no_command_line_and_stops_on_one_signal(shop, tailrace):
    user = f"unit_{shop.name}"
    shop.sql(f"CREATE USER {user} IDENTIFIED BY 'open sesame'", f"GRANT ALL ON *.* TO {user}")
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    tailrace.write("password", "open sesame\n")
    url = shop.url.replace("root@", f"{user}@")
    tailrace.write("tailrace.toml", f'source = "{url}"\nto = "out.jsonl"')
    line = re.sub(r"/etc/tailrace|/var/lib/tailrace|\$\{CREDENTIALS_DIRECTORY\}", ".", KEYS["ExecStart"])
    _, command, *arguments = shlex.split(line)
    cluster = tailrace.start(*arguments, state="./state")
    cluster.wait_for(tailrace.events)
    pids = cluster.pids()
    assert command == "run"
    assert not any(
        b"sesame" in Path(f"/proc/{pid}/{part}").read_bytes() for pid in pids for part in ("cmdline", "environ")
    )
    cluster.stop()
    assert not any(map(is_alive, pids))
    shop.sql(f"DROP USER {user}")
