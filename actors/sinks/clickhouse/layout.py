"""The URL options `partition-by.TABLE` and `settings.TABLE`, which choose how a data table is stored."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from tailrace.actors.sinks.options import invalid_option

PARTITION_BY, SETTINGS = "partition-by.", "settings."
QUOTED = r"'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|\"(?:[^\"\\]|\\.)*\""
"""A pattern for a text or a quoted name in SQL."""

_SETTING = re.compile(r"\s*([a-z]\w*)\s*=\s*('(?:[^'\\]|\\.)*'|[\w.+-]+)\s*(?:,|\Z)", re.A | re.S)
_PURGES_TOMBSTONES = re.compile("clean_deleted_rows|replacing_merge_with_cleanup")


class TableLayout(NamedTuple):
    """What a user has chosen for one data table. Both fields are SQL."""

    partition_by: str
    settings: dict[str, str]


class LayoutOptions(NamedTuple):
    """The options of one URL, in their order, by the pattern of source tables that each applies to."""

    partitions: dict[str, str]
    settings: dict[str, dict[str, str]]

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        """Read and check these options. Others are ignored."""
        partitions, settings = {}, {}
        for key, value in options.items():
            if key.startswith(PARTITION_BY):
                partitions[_pattern(key)] = _expression(key, value)
            elif key.startswith(SETTINGS):
                settings[_pattern(key)] = _settings(key, value)
        return cls(partitions, settings)

    def of(self, source: str) -> TableLayout:
        """Return the layout of the source table `DATABASE.TABLE`. A later option overrules an earlier one."""

        def applies(pattern: str) -> bool:
            return source == pattern or fnmatchcase(source, pattern)

        partitions = [expression for pattern, expression in self.partitions.items() if applies(pattern)]
        chosen = (settings for pattern, settings in self.settings.items() if applies(pattern))
        return TableLayout(partitions[-1] if partitions else "", dict(pair for each in chosen for pair in each.items()))


def _pattern(key: str) -> str:
    prefix, _, pattern = key.partition(".")
    if "." not in pattern and "*" not in pattern:
        raise invalid_option(key, "must name DATABASE.TABLE", f"For example, write {prefix}.shop.orders=.")
    return pattern


def _expression(key: str, text: str) -> str:
    """Accept only what stays one expression between parentheses. The server checks the rest."""
    bare, removed = re.sub(QUOTED, "q", text, flags=re.S), 1
    is_plain = text.strip() and not re.search(r"['`\";#$]|--|/\*|//", bare)
    while removed:
        bare, removed = re.subn(r"\([^()]*\)", "", bare)
    if not is_plain or re.search("[()]", bare):
        raise invalid_option(key, "takes one SQL expression", "For example, write toYYYYMM(created_at).")
    if re.search(r"\b_(version|deleted)\b", text):
        raise invalid_option(key, "must not use the columns _version and _deleted")
    return text.strip()


def _settings(key: str, text: str) -> dict[str, str]:
    if not text or _SETTING.sub("", text):
        raise invalid_option(key, "takes NAME=VALUE, joined by commas", "For example, write index_granularity=4096.")
    settings = {}
    for name, value in _SETTING.findall(text):
        if _PURGES_TOMBSTONES.search(name):
            raise invalid_option(key, f"must not set {name}, with which deleted rows can come back", "Remove it.")
        settings[name] = value if re.fullmatch(r"'.*|-?[0-9]+(\.[0-9]+)?|true|false", value, re.S) else f"'{value}'"
    return settings
