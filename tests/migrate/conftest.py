import json
import re
import tomllib
from pathlib import Path

import pytest

from tailrace.actors.sinks.registry import sink_for
from tailrace.cli.commands import Arguments
from tailrace.cli.commands.migrate import migrate
from tailrace.settings.pipeline import config_of
from tailrace.settings.sources import gather


@pytest.fixture
def migrated(tmp_path, monkeypatch, capsys):
    """Gives the settings that were written, and the reason for each that was not. Every sink can be made."""
    monkeypatch.chdir(tmp_path)

    def migrated(*contents, **flags):
        paths = [f"old-{number}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            Path(path).write_text(content if isinstance(content, str) else json.dumps(content))
        migrate(Arguments({"file": paths, "output": None, "from": None, "force": False} | flags))
        config = config_of(gather({}))
        assert all(sink_for(destination, config) for destination in config.to)
        said = capsys.readouterr().out
        assert "s3cret" not in said
        left = re.findall(r"^  (\S+): (.*)", said.partition("\nCheck:")[0], re.M)
        return tomllib.loads(Path("tailrace.toml").read_text()), dict(left)

    return migrated
