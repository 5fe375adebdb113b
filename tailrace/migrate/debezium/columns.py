"""Debezium's column lists, masks, hashes and truncations become one `debezium-columns` handler."""

import re
from collections.abc import Mapping
from typing import Any

from tailrace.actors.handlers.builtin.debezium_rules import rule_for
from tailrace.migrate.migration import Migration
from tailrace.migrate.patterns import java_expressions

_HANDLER = "debezium-columns"
_RULES = (
    re.compile(r"column\.truncate\.to\.(?P<truncate>[0-9]{1,9})\.chars"),
    re.compile(r"column\.mask\.with\.(?P<mask>[0-9]{1,9})\.chars"),
    re.compile(r"column\.mask\.hash\.(?P<hash>[^.]+)\.with\.salt\.(?P<salt>.+)"),
    re.compile(r"column\.mask\.hash\.v(?P<version>2)\.(?P<hash>[^.]+)\.with\.salt\.(?P<salt>.+)"),
)
"""Debezium gives a column the first of these that matches it."""
_BYTES_PER_4_CHARS = {"hex": 2, "base64": 3, "base64-url-safe": 3}


def convert(old: Migration, options: Mapping[str, str]) -> None:
    """Add the handlers for those of these settings that are given. `options` are the format's."""
    rules = [_rule(old, found, options) for form in _RULES for found in map(form.fullmatch, old.given) if found]
    settings = {
        "include": java_expressions(old, "column.include.list", "column.whitelist"),
        "exclude": java_expressions(old, "column.exclude.list", "column.blacklist"),
        "rules": [rule for rule in rules if rule["columns"]],
    }
    if any(settings.values()):
        add_handler(old, {key: value for key, value in settings.items() if value})
    if old.take("skip.messages.without.change").lower() == "true":
        old.handlers.append({"use": "drop-unchanged"})


def add_handler(old: Migration, settings: Mapping[str, Any]) -> None:
    """Add a `debezium-columns` handler."""
    old.handlers.append({"use": _HANDLER, **settings})


def keep_keys(old: Migration, options: Mapping[str, str], first: int, *, is_same: bool) -> None:
    """Tell the handlers, from the index `first` on, the columns of the format's `message.key.columns`.

    Unless the keys are the same as Debezium's, they may show a hidden column that Debezium's did not.
    """
    entries = (entry.rpartition(":") for entry in options.get("message.key.columns", "").split(";"))
    keys = [f"{_grouped(table)}.{_grouped(name)}" for table, _, names in entries if table for name in names.split(",")]
    for at, handler in enumerate(old.handlers):
        if handler["use"] == _HANDLER:
            handler |= ({"keys": keys} if keys and at >= first else {}) | ({"expose-keys": True} if is_same else {})


def _grouped(expression: str) -> str:
    return f"(?:{expression.strip()})" if "|" in expression else expression.strip()


def _rule(old: Migration, key: re.Match[str], options: Mapping[str, str]) -> dict[str, Any]:
    rule: dict[str, Any] = {
        name: value if name in ("hash", "salt") else int(value) for name, value in key.groupdict().items()
    }
    if "salt" in rule:
        rule["salt"] = re.sub(r"\$+(?=\{(env|file):)", r"\g<0>\g<0>", rule["salt"])
    if "truncate" in rule and (ratio := _BYTES_PER_4_CHARS.get(options.get("binary.handling.mode", "").lower())):
        rule["bytes"] = rule["truncate"] * ratio // 4  # Debezium truncates the encoded text.
    try:
        rule_for(rule | {"columns": ".*"})
    except ValueError as error:
        old.refuse(key[0], f"the handler debezium-columns {error}")
    return rule | {"columns": java_expressions(old, key[0])}
