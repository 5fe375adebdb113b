"""The options of `unwrap=true`, which does what Debezium's transform ExtractNewRecordState does."""

import logging
import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple, Self

from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import choice, flag, invalid_value
from tailrace.protocol.formats.debezium.schemas import METADATA, Schema

log = logging.getLogger(__name__)

DELETE_MODE = "unwrap.delete.tombstone.handling.mode"

# For each mode, what a delete becomes, and whether the tombstone after it stays.
_MODES = {
    "tombstone": ("none", False),
    "drop": ("drop", False),
    "rewrite": ("rewrite", False),
    "rewrite-with-tombstone": ("rewrite", True),
    "delete-to-tombstone": ("none", False),
}
_STRUCTS = re.compile(r"(before|after)(\..*)?|source|transaction")
_OLDER_OPTIONS = ("unwrap.delete.handling.mode", "unwrap.drop.tombstones")


class AddedField(NamedTuple):
    """A field of the envelope that is copied to the row, or to a header."""

    name: str
    path: str
    """A key of `METADATA`, or `deleted`."""

    @property
    def schema(self) -> Schema:
        """The field's schema, which is always optional and has no default."""
        original = METADATA.get(self.path, {"type": "string"})
        kept = {key: value for key, value in original.items() if key != "default"}
        return kept | {"optional": True, "field": self.name}


class UnwrapSettings(NamedTuple):
    """The checked values of the options that start with `unwrap.`."""

    deletes: str
    """A delete gets no message (`drop`), one without a value (`none`), or one with the old row (`rewrite`)."""
    keeps_tombstones: bool
    fields: tuple[AddedField, ...]
    headers: tuple[AddedField, ...]
    route_by: str
    """The field whose value is the topic, or nothing."""

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        """Check the options."""
        deletes, keeps_tombstones = _delete_handling(options)
        fields = (AddedField("__deleted", "deleted"),) * (deletes == "rewrite") + _added(options, "unwrap.add.fields")
        headers = _added(options, "unwrap.add.headers")
        return cls(deletes, keeps_tombstones, fields, headers, options.get("unwrap.route.by.field", ""))

    def check_lines(self) -> None:
        """Warn of a mode in which only a tombstone shows a delete, since lines have none."""
        if self.deletes == "none" or (self.deletes == "drop" and self.keeps_tombstones):
            log.warning(
                "A file, standard output, a webhook or a sink of your own gets NO DELETES, because unwrap=true makes "
                "them tombstones. Set %s to rewrite to get the deleted rows, or to drop to silence this warning.",
                DELETE_MODE,
            )


def _delete_handling(options: Mapping[str, str]) -> tuple[str, bool]:
    if not (older := [key for key in _OLDER_OPTIONS if key in options]):
        return _MODES[choice(options, DELETE_MODE, *_MODES)]
    if DELETE_MODE in options:
        message = f"the format has both {DELETE_MODE} and the older option {older[0]}."
        raise UsageError(message, code="format.invalid_option", hint=f"Remove {older[0]}.")
    return choice(options, _OLDER_OPTIONS[0], "drop", "rewrite", "none"), not flag(options, _OLDER_OPTIONS[1], True)


def _added(options: Mapping[str, str], key: str) -> tuple[AddedField, ...]:
    prefix, added = options.get(f"{key}.prefix", "__"), {}
    for entry in filter(str.strip, options.get(key, "").split(",")):
        given, _, new_name = (part.strip() for part in entry.partition(":"))
        name = prefix + (new_name or given.replace(".", "_"))
        path = _path_of(given)
        if path is None and not _STRUCTS.fullmatch(given):
            _warn_of_unknown(key, given)
            continue
        if path is None or name in added or not name.isprintable():
            hint = f"Name each field once, as FIELD or FIELD:NEW_NAME. The fields are {', '.join(METADATA)}."
            raise invalid_value(key, options[key], hint)
        added[name] = AddedField(name, path)
    return tuple(added.values())


@cache  # A process checks its options several times.
def _warn_of_unknown(key: str, given: str) -> None:
    """Debezium ignores such a field too. Settings often have those of another connector, such as `lsn`."""
    log.warning("%s has %r, which is not a field of MySQL's messages. It is left out.", key, given)


def _path_of(given: str) -> str | None:
    """Without a dot, `ts_ms`, `ts_us` and `ts_ns` are the envelope's own, not those of `source`."""
    candidates = given, f"source.{given}", f"transaction.{given}", re.sub(r"^(source|transaction)\.", "", given)
    return next((path for path in candidates if path in METADATA), None)
