"""The smallest table destination: `json:///FILE` holds all tables and the checkpoint. Each commit replaces it."""

import fcntl
import json
import os
from pathlib import Path

from tailrace.actors.runtime.folders import StateFolder, sync_folder
from tailrace.actors.sinks.base import Capabilities
from tailrace.actors.sinks.options import reject_unknown
from tailrace.actors.sinks.tables.settings import TABLE_OPTIONS, TableSettings
from tailrace.actors.sinks.tables.sink import TableSink
from tailrace.actors.sinks.tables.state import WriterState
from tailrace.actors.sinks.tables.writer import TableWriter
from tailrace.actors.sinks.url import DestinationUrl, path_near

CAPABILITIES = Capabilities(keeps_tables=True)


def _parse(url):
    parts = DestinationUrl.parse(url, "json:///FILE")
    reject_unknown(parts.options(), TABLE_OPTIONS, "json://")
    return parts.path[1:], TableSettings.parse(parts.options())


def capabilities_for(url):
    return _parse(url)[1].capabilities()


def cursor_of(url, folder):
    return f"json:///{path_near(_parse(url)[0], folder)}"


def sink_for(url, config):
    return TableSink(JsonWriter(*_parse(url)), config, cursor_of(url, StateFolder(config.state)))


class JsonWriter(TableWriter):
    """Holds each table as a dict from a row's key to the row."""

    def __init__(self, path, settings):
        super().__init__(f"json:///{path}", settings)
        self._path = Path(path)

    def _read(self):
        if not self._path.exists():
            return WriterState(), {}
        document = json.loads(self._path.read_text())
        return WriterState.from_json(document["state"]), document["tables"]

    def open(self, *, write):
        state, self._tables = self._read()
        return state

    def has_table(self, name):
        return self.format_name(name) in self._tables

    def has_rows(self, table, column=None):
        return any(not column or row[column.name] is not None for row in self._rows(table).values())

    def create_table(self, table):
        self._tables[self.format_name(table.name)] = {}

    def alter_table(self, table, diff):
        names = [column.name for column in diff.schema.columns]
        rows = [{name: row.get(diff.sources.get(name)) for name in names} for row in self._rows(table).values()]
        self._tables[self.format_name(table.name)] = {_key(diff.schema, row): row for row in rows}

    def rename_table(self, old, new):
        self._tables[self.format_name(new)] = self._tables.pop(self.format_name(old))

    def truncate_table(self, name):
        self._tables[self.format_name(name)].clear()

    def drop_table(self, name):
        self._tables.pop(self.format_name(name), None)

    def convert_values(self, table, column, values):
        return [value.hex() if isinstance(value, bytes) else value for value in values]

    def upsert(self, table, rows):
        self._rows(table).update((_key(table.schema, row), row) for row in rows.dicts())

    def delete(self, table, keys):
        for key in keys.dicts():
            self._rows(table).pop(_key(table.schema, key), None)

    def commit(self, state, previous):
        with open(f"{self._path}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self._read()[0].checkpoint != previous:
                return False
            with open(f"{self._path}.new", "w") as file:
                json.dump({"state": state.to_json(), "tables": self._tables}, file)
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, self._path)
            sync_folder(self._path.absolute().parent)
        return True

    def _rows(self, table):
        return self._tables[self.format_name(table.name)]


def _key(schema, row):
    return json.dumps([row[name] for name in schema.key])
