"""Changes the columns and key of a PostgreSQL table, and replaces its rows with those of a staging table."""

from collections.abc import Sequence

from tailrace.actors.sinks.sql.postgres_indexes import PostgresIndexes, is_unbounded
from tailrace.actors.sinks.sql.postgres_objects import (
    lock_views,
    rebuild_table,
    require_no_view,
    without_triggers,
    without_views,
)
from tailrace.actors.sinks.sql.postgres_session import PostgresSession
from tailrace.actors.sinks.sql.postgres_types import cast, column_name, column_sql, literal, qualified, type_of
from tailrace.protocol.schema.table import Column
from tailrace.protocol.tables.schema_diff import DestinationTable, SchemaDiff

_MAX_COLUMN_NUMBER = 1600
_COLUMN_COUNTS = """SELECT count(*), count(*) FILTER (WHERE NOT attisdropped)
    FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0"""
_HAS_TRIGGERS = "SELECT 1 FROM pg_trigger WHERE tgrelid = $1::regclass LIMIT 1"
"""A foreign key has triggers too."""
_IS_REFERENCED = "SELECT 1 FROM pg_constraint WHERE confrelid = $1::regclass LIMIT 1"

_Pairs = Sequence[tuple[Column, Column]]


class TableChange:
    """One change to a table, made in the open transaction."""

    def __init__(
        self, session: PostgresSession, indexes: PostgresIndexes, table: DestinationTable, diff: SchemaDiff
    ) -> None:
        self._session, self._indexes, self._diff = session, indexes, diff
        self._old, self._new, self._name = table, table._replace(schema=diff.schema), qualified(table.name)
        self._retyped = [(was, new) for was, new in diff.pairs(table.schema) if type_of(was) != type_of(new)]

    def alter(self) -> None:
        """Give the table its new columns and key, and keep its rows."""
        self._lock_views()
        # An empty table may get a type to which the old one has no cast.
        keeps_values = bool(self._retyped) and self._session.has_rows(self._old)
        if replaces_key := self._diff.changes_key(self._old.schema) or self._retypes_digests():
            self._drop_key()
        self._change_columns()
        self._retype([] if keeps_values else self._retyped)
        if replaces_key:
            self._indexes.add_key(self._new, self._indexes.stored_lengths(self._new))

    def replace(self, staging: DestinationTable) -> None:
        """Give the table the columns, key and rows of `staging`, which has the new schema."""
        session, old = self._session, self._old.schema
        self._indexes.forget()
        self._lock_views()
        session.query(f"LOCK TABLE {self._name} IN SHARE ROW EXCLUSIVE MODE")
        keeps_key = bool(old.key) and not self._diff.changes_key(old) and not self._retypes_digests()
        # A change of type rewrites the table, after which a merge would write most rows a second time.
        if keeps_key and (not self._retyped or self._has_additions()):
            uncastable = [pair for pair in self._retyped if not self._can_cast(*pair)]
            if not any(new.name in old.key for _, new in uncastable):
                self._change_columns()
                self._retype(uncastable)
                self._merge(staging)
                return
        self._reload(staging, keeps_key)

    def _describe_retype(self, column: Column) -> str:
        return f"change {self._old.source}.{column.name} to {type_of(column)}"

    def _lock_views(self) -> None:
        actions = {column_name(was.name): self._describe_retype(new) for was, new in self._retyped}
        lock_views(self._session, self._old.name, actions)

    def _retypes_digests(self) -> bool:
        retypes_key = any(was.name in self._old.schema.key for was, _ in self._retyped)
        return retypes_key and self._indexes.has_digest_key(self._old)

    def _has_additions(self) -> bool:
        """Return whether a user's column, trigger or foreign key depends on the rows staying the same rows."""
        ((_, columns),) = self._session.query(_COLUMN_COUNTS, [self._name])
        return columns > len(self._old.schema.columns) or bool(self._session.query(_HAS_TRIGGERS, [self._name]))

    def _can_cast(self, was: Column, new: Column) -> bool:
        """Return whether every value has a cast to the new type, after which the keys are still distinct."""
        value, key = cast(was, new), self._new.schema.key
        test = f"count({value}) IS NOT NULL"
        if new.name in key:
            parts = ", ".join(value if name == new.name else column_sql(name) for name in key)
            test = f"count(DISTINCT ({parts})) = count(*)"
        with self._session.scanning():
            return self._session.attempt(f"SELECT {test} FROM {self._name}") == [(True,)]

    def _alter_table(self, *clauses: str) -> None:
        if clauses:
            self._session.query(f"ALTER TABLE {self._name} {', '.join(clauses)}")
            self._indexes.forget()

    def _drop_key(self) -> None:
        if key := self._old.schema.key:
            self._indexes.drop_key(self._old.name)
            self._alter_table(*(f"ALTER {column_sql(name)} DROP NOT NULL" for name in key))

    def _change_columns(self) -> None:
        """Drop, rename and add columns. None of that rewrites the rows, unless the columns' numbers have run out."""
        session, table, diff = self._session, self._old, self._diff
        dropped = [column.name for column in diff.dropped(table.schema)]
        require_no_view(session, table.name, {column_name(n): f"drop {table.source}.{n}" for n in dropped})
        self._alter_table(*(f"DROP COLUMN {column_sql(name)}" for name in dropped))
        for clause in session.rename_clauses(table.schema, diff):
            self._alter_table(clause)
        if not (added := diff.added()):
            return
        ((numbers, columns),) = session.query(_COLUMN_COUNTS, [self._name])
        if columns + len(added) <= _MAX_COLUMN_NUMBER < numbers + len(added):
            rebuild_table(session, table.name, f"rebuild {table.source} to make room for {added[0].name}")
        defaults = {name: f" DEFAULT {literal(value)}" for name, value in diff.fills.items()}
        self._alter_table(*(f"ADD {column_sql(c.name)} {type_of(c)}{defaults.get(c.name, '')}" for c in added))
        # The existing rows keep the value. A default would stand in the way of a later change of type.
        self._alter_table(*(f"ALTER {column_sql(name)} DROP DEFAULT" for name in defaults))

    def _retype(self, emptied: _Pairs) -> None:
        """Change all the types in one rewrite. The columns of `emptied` become NULL."""
        session, table, clauses, actions = self._session, self._old, [], {}
        for was, new in self._retyped:
            value = "NULL" if (was, new) in emptied else cast(was, new)
            clauses.append(f"ALTER {column_sql(new.name)} TYPE {type_of(new)} USING {value}")
            actions[column_name(new.name)] = self._describe_retype(new)
        if clauses:
            with without_views(session, table.name, actions), without_triggers(session, table.name, actions):
                self._alter_table(*clauses)
            session.query("DISCARD PLANS")  # A trigger's function would go on expecting the old types.

    def _merge(self, staging: DestinationTable) -> None:
        """Write only the rows that differ. Values are compared as bytes, since `=` takes -0 for 0, and 1.0 for 1."""
        session, live, staged, columns = self._session, self._name, qualified(staging.name), staging.schema.columns
        self._indexes.admit_lengths(self._new, self._indexes.stored_lengths(staging))
        names = [column_sql(column.name) for column in columns]
        same_key = " AND ".join(f"t.{name} = s.{name}" for name in map(column_sql, staging.schema.key))
        old_row = ", ".join(f"t.{name}::{type_of(column)}" for name, column in zip(names, columns, strict=True))
        new_row = ", ".join(f"s.{name}" for name in names)
        differs = f"record_image_ne(ROW({old_row}), ROW({new_row}))"
        sets = ", ".join(f"{name} = s.{name}" for name in names)
        # With statistics, the planner sees whether the tables are in the key's order, where a merge join is fastest.
        for table in (live, staged):
            session.query(f"ANALYZE {table} ({', '.join(map(column_sql, staging.schema.key))})")
        with session.scanning():
            session.query(f"DELETE FROM {live} t WHERE NOT EXISTS (SELECT FROM {staged} s WHERE {same_key})")
            ((lacks_rows,),) = session.query(f"SELECT (SELECT count(*) FROM {live}) < (SELECT count(*) FROM {staged})")
            if unique := [column_sql(each.name) for each in self._indexes.unique_columns(self._new)]:
                # Rows may exchange their values in a user's unique index, so they first give up the old ones.
                nulls = ", ".join(f"{name} = NULL" for name in unique)
                moves = " OR ".join(f"t.{name} IS DISTINCT FROM s.{name}" for name in unique)
                session.query(f"UPDATE {live} t SET {nulls} FROM {staged} s WHERE {same_key} AND ({moves})")
            session.query(f"UPDATE {live} t SET {sets} FROM {staged} s WHERE {same_key} AND {differs}")
            if lacks_rows:
                session.query(
                    f"INSERT INTO {live} ({', '.join(names)}) SELECT {new_row} FROM {staged} s"
                    f" WHERE NOT EXISTS (SELECT FROM {live} t WHERE {same_key})"
                )

    def _reload(self, staging: DestinationTable, keeps_key: bool) -> None:
        """Replace every row. DELETE keeps the old rows for older snapshots, but it would cascade to a user's table."""
        session, indexes = self._session, self._indexes
        truncates = self._retyped or session.query(_IS_REFERENCED, [self._name])
        if not keeps_key:
            self._drop_key()
        if truncates:
            session.query(f"TRUNCATE {self._name}")
        self._change_columns()
        self._retype(self._retyped)
        # A new index also gets entries for the rows that this transaction deletes, so they are measured first.
        lengths = indexes.stored_lengths(self._new, staging)
        indexes.admit_lengths(self._new, lengths)
        key_lengths = {each: lengths(each) for each in self._new.key_columns if is_unbounded(each) and not keeps_key}
        if not truncates:
            session.query(f"DELETE FROM {self._name}")
        names = ", ".join(column_sql(column.name) for column in staging.schema.columns)
        session.query(f"INSERT INTO {self._name} ({names}) SELECT {names} FROM {qualified(staging.name)}")
        if not keeps_key:
            indexes.add_key(self._new, key_lengths.__getitem__)
