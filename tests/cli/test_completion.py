import os
import shlex
import shutil
import subprocess

import pexpect
import pytest

from tailrace.cli import main
from tailrace.cli.parser import build_parsers
from tests.support import servers

TYPED = {
    "doc": "doctor",
    "run --log-f": "--log-format",
    "run --until-end --format deb": "debezium",
    "run mysql --snapshot ne": "never",
    "status --state fo": "folder",
    "run --config fi": "file.toml",
    "cursors dr": "drop",
}


@pytest.fixture
def script(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "folder").mkdir()
    for name in ("file.toml", "font", "tailrace"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def save(shell):
        if not shutil.which(shell):
            servers.unavailable(f"no {shell}")
        assert main(["completion", shell]) == 0
        (tmp_path / "script").write_text(capsys.readouterr().out)

    return save


@pytest.mark.parametrize(("shell", "options", "first"), [("bash", "--norc", ":"), ("zsh", "-f", "compinit -u -D")])
def test_the_tab_key_completes_commands_flags_words_and_paths(script, shell, options, first):
    script(shell)
    with pexpect.spawn(shell, [options], encoding="utf-8", env=os.environ | {"TERM": "xterm"}, timeout=60) as terminal:
        terminal.delaybeforesend = None
        terminal.sendline(
            f'autoload -U compinit; {first}; eval "$(<script)"\ntailrace() {{ printf \'got<%s>\' "$*"; }}; tailrace set'
        )
        terminal.expect_exact("got<set>")
        for typed, word in TYPED.items():
            terminal.send(f"tailrace {typed}\t\n")
            terminal.expect("got<(.*?)/?>")
            assert terminal.match[1].split() == [*typed.split()[:-1], word]


def test_fish_completes_the_same_and_every_command_of_the_parser(script):
    script("fish")
    asks = "".join(f"; complete -C {shlex.quote(f'tailrace {typed}')}; echo" for typed in (*TYPED, ""))
    command = ["fish", "--no-config", "-c", f"source script{asks}"]
    answers = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\n\n")
    *found, commands, _ = [[line.split("\t")[0].rstrip("/") for line in each.splitlines()] for each in answers]
    assert found == [[word] for word in TYPED.values()]
    assert set(commands) == set(build_parsers()[1])
