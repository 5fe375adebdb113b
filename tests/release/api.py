"""Describes the public Python API. A release's own Python runs this file, so it imports nothing of the tests'."""

import enum
import inspect
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import tailrace
from tailrace import testing

_KEY = "sixteen or more bytes"
_ORDERS = {"tables": "shop.orders"}
_EMAIL = _ORDERS | {"columns": ["email", "phone?"], "allow-no-table": True}
_WHERE = {"status": ["new", "paid"], "id": {"min": 1, "max": 1, "in": [1], "not": 2, "null": False}}
HANDLERS = {
    "keep-tables": [_ORDERS],
    "drop-tables": [_ORDERS],
    "keep-rows": [_ORDERS | {"ops": ["insert", "update", "read", "truncate", "ddl"], "where": _WHERE}],
    "drop-rows": [_ORDERS | {"ops": ["delete"], "where": {"status": "new"}}],
    "keep-columns": [_EMAIL | {"columns": ["id", "status"]}],
    "drop-columns": [_EMAIL],
    "mask": [_EMAIL, _EMAIL | {"text": "hidden"}],
    "hash": [_EMAIL | {"key-file": "{folder}/hash.key"}, _EMAIL | {"key-env": "HASH_KEY"}],
    "rename": [_ORDERS | {"to": "old_{db}.{table}"}],
    "merge": [_ORDERS | {"to": "all.orders"}, _ORDERS | {"to": "all.orders", "shard-column": "s", "stale": "accept"}],
    "drop-unchanged": [_ORDERS | {"ignore": ["status"]}, {"watch": ["id"]}],
    "outbox": [{"tables": "shop.outbox"}, _ORDERS | {"route": "status", "key": "email", "to": "{db}.out_{route}"}],
}
"""Options for each built-in handler."""


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def _parameters(function):
    """Each as `NAME KIND` or `NAME KIND = DEFAULT`."""
    return [
        f"{each.name} {each.kind.name.lower()}" + ("" if each.default is each.empty else f" = {each.default!r}")
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def _class(cls, public):
    def is_own(base):
        return base.__module__.startswith("tailrace")

    def is_nameable(base):
        return base in public or base.__module__ in ("builtins", "collections.abc")

    described = {"bases": sorted(base.__name__ for base in cls.__mro__[1:-1] if is_nameable(base))}
    if issubclass(cls, enum.Enum):
        return described | {"members": {each.name: each.value for each in cls}}
    ours = [base for base in cls.__mro__ if is_own(base) or base.__module__ == "collections.abc"]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    if cls in (tailrace.PrometheusHandler, tailrace.UnavailableError):
        names |= vars(cls()).keys()
    names = {name for name in names if name[0] != "_" or name in ("__enter__", "__exit__", "__iter__")}
    methods = {name for name in names if inspect.isroutine(getattr(cls, name, None))}
    described["methods"] = {name: {"parameters": _parameters(getattr(cls, name))} for name in methods}
    described["attributes"] = sorted(names - methods)
    return described if cls is tailrace.TailraceError else described | {"parameters": _parameters(cls)}


def names():
    found = {f"{module.__name__}.{n}": getattr(module, n) for module in (tailrace, testing) for n in module.__all__}
    classes = list(filter(inspect.isclass, found.values()))
    return {
        name: _class(value, classes)
        if value in classes
        else {"parameters": _parameters(value)}
        if callable(value)
        else {}
        for name, value in found.items()
    }


def handled():
    """What each entry of `HANDLERS` makes of one transaction."""
    order = {"id": 1, "status": "new", "email": "a@example.com"}
    events = testing.transaction(
        testing.insert("shop.orders", order),
        testing.read("shop.orders", order | {"id": 2}, key="id"),
        testing.update("shop.orders", order, {"status": "paid"}),
        testing.delete("shop.orders", order),
        testing.insert("shop.outbox", {"id": 1, "aggregatetype": "mail", "aggregateid": 7}),
        testing.truncate("shop.other"),
    )
    results = {}
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, HASH_KEY=_KEY):
        Path(folder, "hash.key").write_text(_KEY)
        for use, examples in HANDLERS.items():
            for options in examples:
                entry = toml({"use": use} | options)
                left = testing.run(testing.configured(f"handler = [{entry.replace('{folder}', folder)}]"), events)
                results[entry] = [f"{e.op} {e.db}.{e.table} {e.key} {e.before} {e.after}" for e in left.rows()]
    return results


if __name__ == "__main__":
    json.dump({"python": names(), "handled": handled()}, sys.stdout)
