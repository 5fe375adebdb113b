"""This handler does what Debezium's `column.*` settings do, so that a migrated stream keeps its messages."""

import logging
import re
from collections.abc import Mapping
from functools import lru_cache

from tailrace.actors.handlers.builtin import options
from tailrace.actors.handlers.builtin.base import images, label, with_added_columns
from tailrace.actors.handlers.builtin.debezium_rules import (
    ColumnPattern,
    ColumnRule,
    Convert,
    RuleResult,
    TruncateRule,
    UnsupportedColumnError,
    expressions,
    rule_for,
)
from tailrace.actors.handlers.builtin.redacting import RedactingHandler, sources_in
from tailrace.protocol.batch.events import Ddl, Row
from tailrace.protocol.schema import key_copies, shadow_names
from tailrace.protocol.schema.context import Name
from tailrace.protocol.schema.generated import with_indirect_inputs
from tailrace.protocol.schema.table import Column, Table

log = logging.getLogger(__name__)

_MAX_CACHED = 4096
_PLAIN_START = re.compile(r"\^?((?:(?:\\[^\w]|[\w.-])(?![*+?{]))*)")
_WORD = re.compile(r"`((?:[^`]|``)+)`|\"([^\"]+)\"|([\w$]+)")


class DebeziumColumns(RedactingHandler):
    """Regular expressions over `DATABASE.TABLE.COLUMN` choose the columns. The first rule that matches one applies."""

    name = "debezium-columns"

    def __init__(
        self,
        tables: object = "*.*",
        include: object = None,
        exclude: object = None,
        rules: object = None,
        keys: object = None,
        expose: object = None,
        expose_keys: object = False,
    ) -> None:
        if include is exclude is None and not rules:
            raise ValueError("needs include, exclude or rules")
        super().__init__(tables, options.Columns("columns"), allow_no_table=True, expose=expose)
        self._included = None if include is None else expressions("include", include)
        self._excluded = [] if exclude is None else expressions("exclude", exclude)
        self._keys = [] if keys is None else expressions("keys", keys)
        self._rules = [] if rules is None else list(map(rule_for, rules if isinstance(rules, list) else [rules]))
        self._exposes_keys = options.boolean("expose-keys", expose_keys)
        hiding = (*self._excluded, *(each for rule in self._rules for each in rule.columns))
        self._starts = [_start_of(each.text) for each in hiding]
        self._rule_of = lru_cache(16 * _MAX_CACHED)(self._find_rule)
        self._plans: dict[int, tuple[Table, dict[str, Convert | None], dict[str, str]]] = {}
        """A definition, which is held so that its id is not reused, its converters, and the names of its copies."""
        self._reported: set[str] = set()

    def names(self, db: str, table: str) -> bool:
        """An expression's first characters rule out most tables, whose rows then pass without being decoded."""
        name = [character.lower() for character in f"{db}.{table}."]
        may_match = (all(a in (None, b) for a, b in zip(start, name, strict=False)) for start in self._starts)
        return super().names(db, table) and (self._included is not None or any(may_match))

    def _find_rule(self, table: Name, column: str, real: str | None = None) -> ColumnRule | bool:
        """Return a column's rule, or else whether it is removed. A shadow table also has its real table's rules."""
        db, name = table
        full = [f"{db}.{each}.{column}" for each in (name, *shadow_names.real_names(name), *filter(None, [real]))]
        if _matches(self._excluded, *full) or (self._included is not None and not _matches(self._included, *full)):
            return True
        return next((rule for rule in self._rules if _matches(rule.columns, *full)), False)

    def hides(self, table: Name, column: str) -> bool:
        return bool(self._rule_of(table, column))

    def may_replace(self, column: str) -> bool:
        return bool(self._rules)

    def _change(self, table: Table, column: Column) -> RuleResult | None:
        """Return what becomes of a column, or None if it is removed."""
        if key_copies.original_of(column) or not (rule := self._rule_of(table[:2], column.name, table.shadow_of)):
            return RuleResult(column)
        where = f"the column {column.name!r} of {label(table)}"
        try:
            change = rule.change(column) if isinstance(rule, ColumnRule) else None
        except UnsupportedColumnError:
            problem = f"cannot apply its rule to {where}, which is a {column.type}"
            hint = "Leave that column out of the rule, or add it to the handler's exclude."
            raise self.error("handler.type_mismatch", problem, hint) from None
        if change and not change.convert and not isinstance(rule, TruncateRule):
            self._warn_once(f"As in Debezium, {where} is not masked, since it is not text. To hide it, exclude it.")
        return change

    def _warn_once(self, text: str) -> None:
        if text not in self._reported:
            self._reported.add(text)
            log.warning("%s", text)

    def _copies(self, table: Table, column: Column) -> list[Column]:
        """Return the copies that keep a column's values for the keys that it is part of."""
        if key_copies.original_of(column) or ((change := self._change(table, column)) and not change.convert):
            return []
        kinds = [key_copies.TABLE_KEY] * (column.name in table.key)
        is_copied = any(key_copies.original_of(each, key_copies.MESSAGE_KEY) == column.name for each in table.columns)
        if not is_copied and _matches(self._keys, f"{table.db}.{table.name}.{column.name}"):
            kinds.append(key_copies.MESSAGE_KEY)
        copies = [key_copies.copy_of(column, kind) for kind in kinds]
        where = f"the column {column.name!r} of {label(table)}"
        if copies and not self._exposes_keys:
            hint = (
                "Debezium hides such a column in each message's value, but shows it in the key. To do the same, add "
                "expose-keys = true to the handler. To hide it in both, use the hash handler instead."
            )
            raise self.error("handler.key_changed", f"would hide {where}, which is part of its key", hint)
        for copy in copies:
            if any(each.name.lower() == copy.name.lower() for each in table.columns):
                problem = f"needs the name {copy.name!r} to keep {where} in the key, but another column has it"
                raise self.error("handler.key_changed", problem, "Remove that column first, with drop-columns.")
            self._warn_once(f"As in Debezium, {where} is hidden in values, but keys show it.")
        return copies

    def transform_table(self, table: Table) -> Table:
        columns: list[Column] = []
        for column in with_indirect_inputs(table.columns):
            change = self._change(table, column if key_copies.original_of(column) else self._checked(table, column))
            columns += [*([change.column] if change else []), *self._copies(table, column)]
        if not columns:
            hint = "Leave the table out of the stream's tables, or add its columns to the handler's include."
            raise self.error("handler.no_columns", f"removes every column of {label(table)}", hint)
        copies = {key_copies.original_of(each, key_copies.TABLE_KEY): each.name for each in columns}
        return table._replace(columns=tuple(columns), key=tuple(copies.get(name, name) for name in table.key))

    def transform_row(self, row: Row) -> Row:
        result = self.definition_of(row)
        if not (plan := self._plans.get(id(result))):
            if len(self._plans) >= _MAX_CACHED:
                self._plans.clear()
            table = with_added_columns(row)
            copies = {copy.name: each.name for each in table.columns for copy in self._copies(table, each)}
            plan = self._plans[id(result)] = result, self._converters(table), copies
        row.definition = result
        # An earlier handler may have made one dict both images, or shared it between rows.
        row.before, row.after = (None if image is None else dict(image) for image in (row.before, row.after))
        for image in images(row):
            for copy, name in plan[2].items():
                if name in image:
                    image[copy] = image[name]
            for name, convert in plan[1].items():
                if convert is None:
                    image.pop(name, None)
                elif name in image:
                    image[name] = convert(image[name], row.op == "read")
        return row

    def _converters(self, table: Table) -> dict[str, Convert | None]:
        """Return the function for each column whose values change, and None for each that is removed."""
        changes = {column.name: self._change(table, column) for column in table.columns}
        return {name: change.convert if change else None for name, change in changes.items() if not change or change[1]}

    def _source_of(self, column: Column, sources: Mapping[str, str | None]) -> str | None:
        if column.name in sources:
            return sources[column.name]
        kind, original = column.parameters[0]
        return (source := sources[original]) and kind + source

    def _how_to_hide(self, column: str) -> str:
        return "add it to the handler's exclude, or to one of its rules"

    def _may_show_values(self, ddl: Ddl) -> bool:
        words = {"".join(parts).replace("``", "`") for parts in _WORD.findall(ddl.sql)}
        table = ddl.db or "", ddl.table or ""
        return "partition" in ddl.sql.lower() or any(self.hides(table, word) for word in words)

    def check_rename(self, old: Name, new: Name) -> None:
        """`check_outcome` knows the columns, so this only matters if the DDL may not reach it."""
        is_swap = shadow_names.is_shadow_name(old[1]) or shadow_names.is_shadow_name(new[1])
        if any(handler.drops_ddl for handler in self.earlier) and self.applies(*old) and not is_swap:
            problem = f"cannot see the columns of {'.'.join(old)!r}, which DDL renames to {'.'.join(new)!r}"
            raise self.error("handler.table_renamed", problem, "Put it before the handlers that drop DDL.")

    def check_outcome(self, ddl: Ddl) -> None:
        new = ddl.db or "", ddl.table or ""
        old = (ddl.outcome and ddl.outcome.renamed_from) or new
        if not ddl.outcome or not ddl.outcome.definition or not self.applies(*old):
            return
        sources = sources_in(ddl.outcome) or {each.name: each.name for each in ddl.outcome.definition.columns}
        for name, source in sources.items():
            is_decided = (self.applies(*new) and self.hides(new, name)) or name.lower() in self.exposed
            if source and self.hides(old, source) and not is_decided:
                problem = f"hides {'.'.join((*old, source))!r}, which DDL renames to {'.'.join((*new, name))!r}"
                hint = f'Make its expression match both names. To show the values, add expose = ["{name}"].'
                raise self.error("handler.column_renamed", problem, hint)


def _matches(patterns: list[ColumnPattern], *names: str) -> bool:
    return any(pattern.compiled.fullmatch(name) for pattern in patterns for name in names)


def _start_of(expression: str) -> list[str | None]:
    """Return the characters, in lower case, with which every match starts. None stands for any character."""
    found = _PLAIN_START.match(expression.strip())
    if not found or not expression.isascii() or _has_alternatives(expression):
        return []
    return [None if atom == "." else atom[-1].lower() for atom in re.findall(r"\\?.", found[1])]


def _has_alternatives(expression: str) -> bool:
    """Return False only if every `|` is within parentheses."""
    if "|" in expression and re.search(r"\\[()Q]|\[", expression):
        return True
    while (simpler := re.sub(r"\([^()]*\)", "", expression)) != expression:
        expression = simpler
    return "|" in expression
