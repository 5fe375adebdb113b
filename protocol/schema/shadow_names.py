"""This module knows the names that gh-ost, pt-online-schema-change, Spirit and LHM give to their shadow tables."""

import re
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from tailrace.protocol.schema.table import Table

MAX_NAME_LENGTH = 64
SHARED_TABLES = ("_spirit_sentinel", "_spirit_checkpoint")
"""Spirit has one of each for a whole database, so they have no real table."""


class ShadowRole(Enum):
    """What a tool keeps in a shadow table."""

    NEW = "new"  # The copy that will replace the real table.
    OLD = "old"  # The table that was replaced.
    PROGRESS = "progress"  # The tool's own changelog or checkpoint.


class ShadowName(NamedTuple):
    """One way to read a name as a shadow table's. With `is_truncated`, `real` is only the start of the real name."""

    real: str
    role: ShadowRole
    is_truncated: bool

    def fits(self, real: str) -> bool:
        """Return whether a table with this name could be the real table."""
        return real.startswith(self.real) if self.is_truncated else real == self.real


_FORMS = tuple(
    (re.compile(pattern, re.S), role)
    for pattern, role in (
        (r"_(.+)_gho", ShadowRole.NEW),
        (r"_(.+)_\d{14}_del", ShadowRole.OLD),
        (r"_(.+)_del", ShadowRole.OLD),
        (r"_(.+)_(?:ghc|ghk|chkpnt)", ShadowRole.PROGRESS),
        (r"_(.+)_old_\d{8}_\d{6}", ShadowRole.OLD),
        (r"lhmn_(.+)", ShadowRole.NEW),
        (r"lhma_\d{4}(?:_\d\d){5}_\d{3}_(.+)", ShadowRole.OLD),
        (r"lhma_\d{4}(?:_\d\d){5}_\d{3}_(.+)_failed", ShadowRole.OLD),
    )
)
_SUFFIXES = {"_new": ShadowRole.NEW, "_old": ShadowRole.OLD}
_MAX_UNDERSCORES = 10


def readings(name: str) -> tuple[ShadowName, ...]:
    """Return each way to read a name as a shadow table's, the most likely first. Most names have none."""
    return _readings(name) if name.startswith(("_", "lhm")) else ()


@lru_cache(4096)
def is_shadow_name(name: str) -> bool:
    """Return whether a tool could have given a shadow table this name."""
    return bool(readings(name)) or name in SHARED_TABLES


def is_truncated(name: str) -> bool:
    """Return whether this may be a shadow table's name that lacks the end of its real table's."""
    return any(each.is_truncated for each in readings(name))


def real_names(name: str, known: Iterable[str] = ()) -> list[str]:
    """List the tables that this could be a shadow table of. A truncated name is completed from the `known` ones."""
    found = readings(name)
    return [*(each.real for each in found), *(real for real in known if any(each.fits(real) for each in found))]


def is_bookkeeping(table: Table) -> bool:
    """Return whether a table looks like a tool's changelog, checkpoint or sentinel, and not like a copy."""
    is_sentry = table.name.endswith("_del") and [column.name for column in table.columns] == ["id"]  # gh-ost's
    roles = {each.role for each in readings(table.name)}
    return table.name in SHARED_TABLES or ShadowRole.PROGRESS in roles or (is_sentry and ShadowRole.OLD in roles)


def role_of(name: str, real: str) -> ShadowRole | None:
    """Return the role that a table has if it is a shadow table of `real`, or None if its name rules that out."""
    return next((each.role for each in readings(name) if each.fits(real) and name != real), None)


@lru_cache(4096)
def _readings(name: str) -> tuple[ShadowName, ...]:
    is_full = MAX_NAME_LENGTH in (len(name), len(name.encode(errors="replace")))
    found = [ShadowName(match[1], role, is_full) for form, role in _FORMS if (match := form.fullmatch(name))]
    has_form = bool(found)
    # pt-online-schema-change adds underscores until the name is free. Spirit uses its suffixes, with one underscore.
    for count in range(1, min(len(name) - len(name.lstrip("_")), _MAX_UNDERSCORES) + 1):
        rest = name[count:]
        if role := _SUFFIXES.get(rest[-4:]):
            found.append(ShadowName(rest[:-4], role, is_full))
        elif is_full and not has_form:
            # pt-online-schema-change truncates the whole name, so it loses some or all of its suffix.
            for suffix, role in _SUFFIXES.items():
                found += (ShadowName(rest[:-size], role, False) for size in (3, 2, 1) if rest.endswith(suffix[:size]))
            found.append(ShadowName(rest, ShadowRole.NEW, True))
    return tuple(each for each in found if each.real)
