"""Canal's real clients, each in a process that reads one command a line and answers with `= JSON`.

A command's words are separated by tabs: connect PORT USER PASSWORD, subscribe FILTER [ID], get SIZE MILLISECONDS,
ack BATCH, rollback BATCH, unsubscribe, disconnect.

`python -m tests.actors.sinks.canal.clients` fetches canal-python, so that no download counts against a test's time.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tailrace.demo import programs
from tests.support import maven, servers

HERE = Path(__file__).parent
PACKAGES = ("canal-python==0.4", "protobuf==3.20.3")
"""Its generated code does not load under a later protobuf."""


class ClientError(Exception):
    """The client raised."""


class Entry(NamedTuple):
    type: str
    header: dict
    value: dict


def canal_python():
    folder = programs.cache() / "-".join(PACKAGES).replace("==", "-")
    with programs.locked(folder):
        if not folder.exists():
            draft = folder.with_name(f"{folder.name}.new")
            shutil.rmtree(draft, ignore_errors=True)
            command = [sys.executable, "-m", "pip", "install", "--quiet", "--target", draft, *PACKAGES]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                servers.unavailable(f"pip could not install canal-python:\n{done.stderr[-2000:]}")
            draft.rename(folder)
    return folder


class Client:
    def __init__(self, language):
        if language == "java":
            command, env = [*maven.JAVA, "-cp", maven.classpath(HERE / "client.pom.xml"), HERE / "JavaClient.java"], {}
        else:
            command, env = [sys.executable, "-SP", HERE / "python_client.py"], {"PYTHONPATH": str(canal_python())}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, env=os.environ | env, encoding="utf-8", **pipes)

    def __call__(self, *command):
        print(*command, sep="\t", file=self._process.stdin, flush=True)
        answer = json.loads(next(line for line in self._process.stdout if line.startswith("= "))[2:])
        if "error" in answer:
            raise ClientError(answer["error"])
        return answer["result"]

    def join(self, port, filter="", *id, user="", password=""):
        self("connect", port, user, password)
        self("subscribe", filter, *id)

    def get(self, size, milliseconds=60_000):
        batch, entries = self("get", size, milliseconds)
        return batch, [Entry(*entry) for entry in entries]

    def take(self, size):
        """Exactly so many entries, acknowledged."""
        batch, entries = self.get(size)
        assert len(entries) == size
        self("ack", batch)
        return entries

    def close(self):
        self._process.kill()
        self._process.communicate()


if __name__ == "__main__":
    print(canal_python())
