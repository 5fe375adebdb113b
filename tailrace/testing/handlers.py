"""These functions build events and run handlers over them, in a plain unit test with no server."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from typing import Any

from tailrace.actors.handlers.calling import HANDLER_METHODS, MethodCaller
from tailrace.actors.handlers.handler import Handler, HeartbeatHandler
from tailrace.actors.handlers.loading import handlers_for
from tailrace.protocol.batch.definitions import column_for
from tailrace.protocol.batch.events import Begin, Commit, Ddl, Event, Events, Row
from tailrace.protocol.errors import TailraceError, UsageError
from tailrace.protocol.schema.table import Table
from tailrace.protocol.table_filter import quote
from tailrace.settings.sources import parse_settings

_Image = Mapping[str, Any]
_Key = str | Sequence[str] | None
_TIME = 1_767_225_600_000_000  # 2026-01-01T00:00:00Z
_numbers = count(1)


def insert(table: str, after: _Image, *, key: _Key = None) -> Row:
    """Return an insert into `table`, given as DATABASE.TABLE. The primary `key` is `id` by default, if it exists."""
    return _row("insert", table, None, dict(after), key)


def read(table: str, after: _Image, *, key: _Key = None) -> Row:
    """Return a row as a snapshot reads it."""
    return _row("read", table, None, dict(after), key)


def update(table: str, before: _Image, changes: _Image, *, key: _Key = None) -> Row:
    """Return an update, whose `after` is `before` with the `changes` applied."""
    return _row("update", table, dict(before), {**before, **changes}, key)


def delete(table: str, before: _Image, *, key: _Key = None) -> Row:
    """Return a delete of the row `before`."""
    return _row("delete", table, dict(before), None, key)


def truncate(table: str) -> Ddl:
    """Return the event of a TRUNCATE TABLE."""
    db, name = _split(table)
    return Ddl(op="truncate", db=db, table=name, sql=f"TRUNCATE TABLE {quote(db)}.{quote(name)}")


def transaction(*changes: Row | Ddl) -> Events:
    """Return the changes between a Begin and a Commit, and give them a new `tx`, ids and a time."""
    tx = f"test:{next(_numbers)}"
    for ordinal, change in enumerate(changes):
        change.tx, change.id, change.time = tx, f"{tx}:{ordinal}", change.time or _TIME
    return Events([Begin(tx=tx, time=_TIME), *changes, Commit(tx=tx, time=_TIME)])


def configured(toml: str) -> list[Handler]:
    """Return the handlers that this text of a `tailrace.toml` configures, including built-in ones."""
    specs = parse_settings({"handler": tomllib.loads(toml).get("handler", [])})["handler"]
    return list(handlers_for(specs))[1:-1]


def run(handlers: Handler | Sequence[Handler], *batches: Event | Iterable[Event]) -> Events:
    """Start the handlers, take each batch through `before`, the store's encoding and `after`, and stop them.

    Return the events that destinations would receive. The given events are not changed. This is a plain function,
    also for handlers with `async` methods, and an `async` test may call it.
    """
    if isinstance(handlers, type):
        hint = f"Write {handlers.__name__}()."
        raise UsageError("run() takes a handler, not its class.", code="handler.not_an_instance", hint=hint)
    listed = [handlers] if isinstance(handlers, Handler) else handlers
    chain = [(handler, MethodCaller(handler, HANDLER_METHODS)) for handler in listed]
    delivered = Events()
    with ExitStack() as stack:
        for handler, caller in chain:
            stack.callback(caller.close)
            caller.call(handler.start)
            handler._running = True
            stack.callback(setattr, handler, "_running", False)
            stack.callback(caller.call, handler.stop)
        for batch in batches:
            given = Events([batch] if isinstance(batch, Event) else batch).to_batch()
            kept = _through(chain, "before", Events.from_batch(given))
            stored = Events(HeartbeatHandler().before(kept)).to_batch()
            _through(chain, "after", Events.from_batch(stored))
            delivered += Events.from_batch(stored)
    return delivered


def _through(chain: Sequence[tuple[Handler, MethodCaller]], hook: str, events: Events) -> Events:
    for handler, caller in chain:
        if (result := caller.call(getattr(handler, hook), events)) is None:
            message = f"the handler {type(handler).__name__} returned None from {hook}()."
            raise TailraceError(message, code="handler.invalid_result", hint="Return the events.")
        events = result if isinstance(result, Events) else Events(result)
    return events


def _split(table: str) -> tuple[str, str]:
    db, _, name = table.partition(".")
    if not db or not name:
        raise UsageError(f"{table!r} is not DATABASE.TABLE.", code="settings.invalid_value")
    return db, name


def _row(op: str, table: str, before: dict[str, Any] | None, after: dict[str, Any] | None, key: _Key) -> Row:
    old, new = before or {}, after or {}
    samples = {name: old.get(name) if value is None else value for name, value in (old | new).items()}
    if key is None:
        key = ["id"] if "id" in samples else []
    names = (key,) if isinstance(key, str) else tuple(key)
    if missing := [name for name in names if name not in samples]:
        raise UsageError(f"the key names {missing[0]!r}, which the row lacks.", code="settings.invalid_value")
    columns = tuple(column_for(name, sample) for name, sample in samples.items())
    return Row(op=op, before=before, after=after, definition=Table(*_split(table), columns, names))
