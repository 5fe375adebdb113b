import shlex

import pytest

from tailrace.actors.store.opening import cursor_command, metadata_for, require_cursor
from tailrace.cli.parser import parse
from tailrace.protocol import errors
from tailrace.settings.pipeline import config_of
from tests.support.errors import raises

CONFIG = config_of(
    {"source": ["binlog.000001"], "to": ["canal://127.0.0.1/a?clients=1,2", "canal://127.0.0.1:11112/b"]}
)


def test_declared_ids_keep_their_cursors_when_the_store_restarts_before_the_streams_first_position():
    first = metadata_for(CONFIG, None)
    assert metadata_for(CONFIG, first).cursors.keys() == {"canal:a/1", "canal:a/2", "canal:b"}


def test_only_a_client_of_a_destination_that_has_the_stream_may_join_late():
    metadata = metadata_for(CONFIG, None)
    metadata.add("file:out")
    metadata.freed = metadata.end = 1
    require_cursor(CONFIG, metadata, "canal:a/3")
    require_cursor(CONFIG, metadata, "canal:b/1")
    with raises("cursor.new_to_stream", "tailrace cursors add"):
        require_cursor(CONFIG, metadata, "file:out/1")


@pytest.mark.parametrize("name", ["search", "-", "-odd name"])
def test_the_cursor_command_in_a_hint_parses_back(monkeypatch, name):
    monkeypatch.setattr(errors, "_state_folder", "my state")
    flags = parse(shlex.split(cursor_command("drop", name))[1:])
    assert (flags["state"], flags["verb"], flags["cursor"]) == ("my state", "drop", name)


@pytest.mark.parametrize("source", ["mysql://root@127.0.0.1/shop", "binlog.000001"])
def test_a_table_destination_joins_late_only_if_a_server_can_give_it_a_snapshot(source):
    metadata = metadata_for(config_of({"source": [source], "consumer": ["search"]}), None)
    metadata.freed = metadata.end = 7
    config = config_of({"source": [source], "to": ["sqlite:///copy.db"]})
    if config.reads_server:
        require_cursor(config, metadata, *config.cursors)
        assert metadata.cursors[config.cursors[0]].seq == 7
    else:
        with raises("cursor.new_to_stream"):
            require_cursor(config, metadata, *config.cursors)
