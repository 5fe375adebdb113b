"""This handler replaces the values of columns with a keyed hash."""

import hmac
import json
import os
from collections.abc import Mapping
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.redacting import RedactingHandler
from tailrace.protocol.batch.values import JSON_NULL, Geometry
from tailrace.protocol.schema.table import Column, Table

_MIN_KEY_BYTES, _MAX_KEY_BYTES = 16, 4096


class Hash(RedactingHandler):
    """The hash is HMAC-SHA256 in hex. NULL stays NULL and equal values stay equal, so keys and joins still work."""

    name = "hash"
    keeps_key = True
    external_options = ("key_file", "key_env")

    def __init__(self, tables: object, columns: object, *, _key: str, allow_no_table: object = False) -> None:
        super().__init__(tables, columns, allow_no_table)
        self._key = bytes.fromhex(_key)

    @classmethod
    def resolved(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Read the key once and put it in the config, so that the workers on every machine use the same one."""
        rest = {name: value for name, value in given.items() if name not in cls.external_options}
        if len(given) - len(rest) != 1:
            raise ValueError('takes its key from one of key-file = "FILE" and key-env = "VARIABLE"')
        key = _from_file(given["key_file"]) if "key_file" in given else _from_variable(given["key_env"])
        if not _MIN_KEY_BYTES <= len(key) <= _MAX_KEY_BYTES:
            hint = "Generate one with: openssl rand -hex 32"
            raise ValueError(f"needs a key of {_MIN_KEY_BYTES} to {_MAX_KEY_BYTES} bytes", hint)
        return {**rest, "_key": key.hex()}

    def column(self, column: Column) -> Column:
        return Column(column.name, "varchar", length=64, charset="utf8mb4", declared="varchar(64)")

    def transform_table(self, table: Table) -> Table:
        result = super().transform_table(table)
        columns = (each._replace(nullable=False) if each.name in table.key else each for each in result.columns)
        return result._replace(columns=tuple(columns))

    def hide(self, image: dict[str, object], name: str) -> None:
        if (value := image[name]) is not None:
            image[name] = hmac.digest(self._key, _canonical_bytes(value), "sha256").hex()


def _from_file(path: object) -> bytes:
    """No error quotes the option, because a user may have put the key itself there."""
    try:
        with open(os.path.expanduser(options.text("key-file", path)), "rb") as file:
            return file.read(_MAX_KEY_BYTES + 3).removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
    except OSError as error:
        raise ValueError(f"cannot read its key-file: {error.strerror}") from None


def _from_variable(name: object) -> bytes:
    if not (key := os.environ.get(options.text("key-env", name))):
        raise ValueError("has no key: the variable that key-env names is not set, or is empty")
    return os.fsencode(key).rstrip(b"\r\n")


def _canonical_bytes(value: object) -> bytes:
    """Users keep hashes for years, so these encodings must never change."""
    match value:
        case bytes():
            return value
        case Geometry(srid, wkb):
            return srid.to_bytes(4, "little") + wkb
        case Decimal():
            text = f"{value:f}"
        case date():
            text = value.isoformat()
        case timedelta():
            text = str(value // timedelta(microseconds=1))
        case dict() | list() | bool():
            text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True, default=str)
        case _:
            text = "null" if value is JSON_NULL else str(value)
    return text.encode(errors="surrogatepass")
