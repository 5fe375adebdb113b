import json
import signal
import subprocess
from datetime import UTC, datetime

import pytest

NOISY = r"""
import logging, os, subprocess, sys, warnings
from tailrace import Handler

class Noisy(Handler):
    def before(self, events):
        for row in events.rows():
            if row.after["v"] == "talk":
                print("printed \x1b[31m", flush=True)
                print('{"time": "mine"}', file=sys.stderr)
                warnings.warn("warned")
                logging.getLogger("mine").error("logged\nin two lines")
                subprocess.run(["echo", "from a program"])
                os.write(2, b"\xff no end")
                logging.getLogger("tailrace.mine").info("after it")
            elif row.after["v"] == "fail":
                raise ValueError("on purpose")
        return events
"""


def records(text):
    found = [json.loads(line) for line in text.split("\n")[:-1]]
    assert text.endswith("\n")
    assert "\x1b" not in text
    for each in found:
        assert datetime.fromisoformat(each["time"]).tzinfo == UTC
        assert each.keys() >= {"level", "logger", "message"}
    return found


def test_every_line_of_every_process_is_json_and_the_error_is_last(shop, tailrace):
    tailrace.write("noisy.py", NOISY)
    shop.sql("INSERT INTO t VALUES (1, 'talk')")
    cluster = tailrace.start(shop.url, "--handler", "noisy:Noisy", "--log-format", "json")
    cluster.wait_for(lambda: f"{shop.name}.t' is complete" in cluster.log and cluster.events())
    shop.sql("INSERT INTO t VALUES (2, 'fail')")
    done = cluster.wait()
    *earlier, last = records(done.stderr)
    by_message = {each["message"]: each for each in earlier}
    assert by_message.keys() >= {"printed \x1b[31m", '{"time": "mine"}', "from a program", "\ufffd no end"}
    assert any("UserWarning: warned" in each for each in by_message)
    assert by_message["logged\nin two lines"]["level"] == "error"
    assert by_message["after it"]["process"] == "worker-1"
    assert {each["process"] for each in earlier if f"{shop.name}.t' is complete" in each["message"]} == {"reader"}
    assert (done.returncode, last["level"]) == (1, "error")
    assert "Noisy" in last["message"]
    assert "ValueError" in last["traceback"]
    assert cluster.events()[0]["after"] == {"id": 1, "v": "talk"}


def test_a_run_goes_on_and_stops_cleanly_when_nobody_reads_its_log(shop, tailrace):
    tailrace.write("noisy.py", "import sys, tailrace\nprint('x' * 300_000, file=sys.stderr)\nNoisy = tailrace.Handler")
    arguments = shop.url, "--handler", "noisy:Noisy", "--log-format=json"
    cluster = tailrace.start(*arguments, stderr=subprocess.PIPE, wait=False)
    cluster.process.stderr.close()
    shop.sql("INSERT INTO t VALUES (1, 'a')")
    cluster.wait_for(cluster.events)
    cluster.process.send_signal(signal.SIGTERM)
    assert cluster.wait().returncode == 0


@pytest.mark.parametrize(
    ("arguments", "env", "config"),
    [
        (("run", "--no-such-flag", "--log-format=JSON"), {}, 'log-format = "text"'),
        (("status",), {"TAILRACE_LOG_FORMAT": "json"}, "unknown = 1"),
        (("run",), {}, "log_format = 'json'  # for the collector\nnot toml"),
    ],
)
def test_an_error_in_the_settings_has_the_format_too(tailrace, arguments, env, config):
    tailrace.write("tailrace.toml", config)
    done = tailrace(*arguments, env=env, check=False)
    assert (done.returncode, [each["level"] for each in records(done.stderr)]) == (2, ["error"])


def test_a_flag_wins_over_the_variable_and_an_unknown_format_is_refused(tailrace):
    in_json = {"TAILRACE_LOG_FORMAT": "json"}
    assert tailrace.error("status", "--log-format", "text", env=in_json).code == "state.not_found"
    assert tailrace.error("status", "--log-format", "xml", status=2).code == "settings.invalid_value"
