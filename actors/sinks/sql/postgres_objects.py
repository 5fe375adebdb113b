"""Carries what users have built on a PostgreSQL table over DDL that the server allows only without it.

The definitions are read from the catalog as SQL, the objects are dropped, and the SQL is run after the DDL. All of that
is in one transaction, so no other session sees an object missing.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.sql.postgres_session import PostgresSession
from tailrace.actors.sinks.sql.postgres_types import qualified, quote
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.tables.schema_diff import TableName

_VIEWS = """WITH RECURSIVE dependent (id, depth, used) AS (
        SELECT $1::regclass::oid, 0, NULL::name
        UNION
        SELECT ev_class, depth + 1, coalesce(used, attname, '') FROM dependent
        JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = id AND classid = 'pg_rewrite'::regclass
        JOIN pg_rewrite rule ON rule.oid = objid AND rulename = '_RETURN' AND ev_class <> id
        LEFT JOIN pg_attribute ON attrelid = id AND attnum = refobjsubid
        WHERE depth < 1000 AND (depth > 0 OR $2::text[] IS NULL OR attname = ANY ($2)))
    SELECT CASE relkind WHEN 'm' THEN 'materialized view' ELSE 'view' END, id::regclass::text, min(used::text)
    FROM dependent JOIN pg_class c ON c.oid = id WHERE depth > 0 GROUP BY id, relkind ORDER BY max(depth), id"""
"""The views that use a table, or the given columns of it, each after those that it uses."""
_CREATE_VIEW = "SELECT format('CREATE VIEW %s AS %s', $1::regclass, pg_get_viewdef($1::regclass))"
_GRANTS = """SELECT privilege_type || columns, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END
    FROM (
        SELECT '', coalesce(relacl, acldefault('r', relowner)) FROM pg_class WHERE oid = $1::regclass
        UNION ALL
        SELECT format(' (%I)', attname), attacl FROM pg_attribute WHERE attrelid = $1::regclass AND NOT attisdropped
    ) lists (columns, list), aclexplode(list)"""
_PROPERTIES = """SELECT sql FROM pg_class c, format('ALTER TABLE %s ', c.oid::regclass) head, LATERAL (
        SELECT head || 'OWNER TO ' || relowner::regrole
        UNION ALL SELECT head || format('SET (%I = %L)', option_name, option_value) FROM pg_options_to_table(reloptions)
        UNION ALL SELECT head || format('SET TABLESPACE %I', spcname) FROM pg_tablespace WHERE oid = reltablespace
        UNION ALL SELECT head || 'ENABLE ROW LEVEL SECURITY' WHERE relrowsecurity
        UNION ALL SELECT head || 'FORCE ROW LEVEL SECURITY' WHERE relforcerowsecurity
        UNION ALL SELECT head || 'REPLICA IDENTITY FULL' WHERE relreplident = 'f'
        UNION ALL SELECT head || 'INHERIT ' || inhparent::regclass FROM pg_inherits WHERE inhrelid = c.oid
        UNION ALL SELECT head || format('ALTER %I SET DEFAULT %s', attname, pg_get_expr(adbin, adrelid))
            FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
            WHERE adrelid = c.oid AND relkind = 'v'
        UNION ALL SELECT format('COMMENT ON %s %s IS %L',
                CASE WHEN objsubid > 0 THEN 'COLUMN' ELSE type END, identity, description)
            FROM pg_description, pg_identify_object(classoid, objoid, objsubid)
            WHERE classoid = 'pg_class'::regclass AND objoid = c.oid
    ) statements (sql) WHERE c.oid = $1::regclass"""
"""The statements that give a new table or view the owner, options and comments of this one."""
_PARTS = """WITH part (rank, catalog, id, sql, state) AS (
        SELECT CASE contype WHEN 'f' THEN 2 ELSE 1 END, tableoid, oid,
            format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid)), NULL
        FROM pg_constraint WHERE $1::regclass IN (conrelid, confrelid) AND contype IN ('p', 'u', 'x', 'c', 'f')
        UNION ALL
        SELECT 1, 'pg_class'::regclass, indexrelid, pg_get_indexdef(indexrelid), NULL FROM pg_index
        WHERE indrelid = $1::regclass
            AND indexrelid NOT IN (SELECT conindid FROM pg_constraint WHERE conrelid = $1::regclass AND contype <> 'f')
        UNION ALL
        SELECT 3, tableoid, oid, pg_get_triggerdef(oid), format('%s TRIGGER %I', tgenabled, tgname)
        FROM pg_trigger WHERE tgrelid = $1::regclass AND NOT tgisinternal
        UNION ALL
        SELECT 3, tableoid, oid, pg_get_ruledef(oid), format('%s RULE %I', ev_enabled, rulename)
        FROM pg_rewrite WHERE ev_class = $1::regclass AND rulename <> '_RETURN'
        UNION ALL
        SELECT 3, p.tableoid, p.oid, concat(
            format('CREATE POLICY %I ON %s AS %s FOR %s TO ', polname, polrelid::regclass, permissive, cmd),
            (SELECT string_agg(quote_ident(role), ', ') FROM unnest(roles) role),
            ' USING (' || qual || ')', ' WITH CHECK (' || with_check || ')'), NULL
        FROM pg_policy p JOIN pg_policies ON policyname = polname
            AND format('%I.%I', schemaname, tablename) = polrelid::regclass::text
        WHERE polrelid = $1::regclass
        UNION ALL
        SELECT 3, r.tableoid, r.oid, CASE WHEN coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NULL
            THEN format('ALTER PUBLICATION %I ADD TABLE %s', pubname, prrelid::regclass) END, NULL
        FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE prrelid = $1::regclass)
    SELECT CASE type WHEN 'table constraint' THEN 'constraint' ELSE type END, identity, ARRAY[
            'ALTER TABLE ' || $1::regclass || CASE left(state, 1) WHEN 'D' THEN ' DISABLE'
                WHEN 'A' THEN ' ENABLE ALWAYS' WHEN 'R' THEN ' ENABLE REPLICA' END || substr(state, 2),
            'COMMENT ON ' || replace(type, 'table ', '') || ' ' || identity || ' IS ' || quote_literal(description)],
        sql, (SELECT min(attname::text) FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
            WHERE classid = catalog AND objid = id AND refobjid = $1::regclass AND attname = ANY ($2::text[]))
    FROM part CROSS JOIN pg_identify_object(catalog, id, 0)
    LEFT JOIN pg_description ON classoid = catalog AND objoid = id ORDER BY rank, id"""
"""A relation's constraints, indexes, triggers, rules, policies and publications, and the foreign keys that refer to it.
Each row has a kind, a name, what to run after its definition, that definition, and one of the given columns that it
uses."""
_DROP_REFERENCES = """SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
    FROM pg_constraint WHERE confrelid = $1::regclass"""
_COLUMNS = """SELECT quote_ident(attname), attidentity <> '', pg_get_serial_sequence($1::regclass::text, attname)
    FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''"""


class _Part(NamedTuple):
    """An object that belongs to a table or a view. `statements` create it, and are empty if that cannot be done."""

    kind: str
    name: str
    statements: list[str]
    column: str | None


def _parts(session: PostgresSession, relation: str, columns: Mapping[str, str] = {}) -> list[_Part]:
    rows = session.query(_PARTS, [relation, list(columns)])
    return [_Part(kind, name, [sql, *filter(None, then)] if sql else [], used) for kind, name, then, sql, used in rows]


class _Relation:
    """All that a table or a view has besides its columns and its rows or query."""

    def __init__(self, session: PostgresSession, name: str) -> None:
        self._session, self._name = session, name
        self.parts = _parts(session, name)
        self._properties = [sql for (sql,) in session.query(_PROPERTIES, [name])]
        self._grants = session.query(_GRANTS, [name])

    def restore_properties(self) -> None:
        """Give the new relation of this name the owner, options, comments and grants. Default privileges are undone."""
        query = self._session.query
        for sql in self._properties:
            query(sql)
        if set(present := query(_GRANTS, [self._name])) != set(self._grants):
            for grantee in {grantee for _, grantee, _ in present}:
                query(f"REVOKE ALL ON {self._name} FROM {grantee}")
            for privilege, grantee, option in self._grants:
                query(f"GRANT {privilege} ON {self._name} TO {grantee}{option}")

    def restore_parts(self) -> None:
        """Give the new relation of this name its indexes, triggers and other parts."""
        for part in self.parts:
            for sql in part.statements:
                self._session.query(sql)


@contextmanager
def _blaming(session: PostgresSession, kind: str, name: str, action: str) -> Iterator[None]:
    """Report a refusal as the fault of a user's object."""
    try:
        yield
    except UnavailableError:
        raise
    except TailraceError:
        why = f"uses it, and cannot be created again ({session.last_refusal})"
        raise session.blocked_by(kind, name, action, why) from None


def _views(session: PostgresSession, table: TableName, actions: Mapping[str, str] | str) -> list[tuple[str, str, str]]:
    """Return the kind and name of each dependent view, and the action that concerns it."""
    rows = session.query(_VIEWS, [qualified(table), None if isinstance(actions, str) else list(actions)])
    return [(kind, name, actions if isinstance(actions, str) else actions[used]) for kind, name, used in rows]


def require_no_view(session: PostgresSession, table: TableName, actions: Mapping[str, str] | str) -> None:
    """Raise if a view uses the table. `actions` words what is to be done to it, or to each of some of its columns."""
    if actions and (views := _views(session, table, actions)):
        raise session.blocked_by(*views[0])


def lock_views(session: PostgresSession, table: TableName, actions: Mapping[str, str]) -> None:
    """Lock the views that `without_views` will drop. A query locks a view before its table, and so must DDL."""
    for kind, name, action in reversed(_views(session, table, actions) if actions else []):
        if kind == "view":
            with _blaming(session, kind, name, action):
                # This changes nothing. LOCK would also lock every table that the view uses.
                ((owner,),) = session.query(
                    "SELECT relowner::regrole::text FROM pg_class WHERE oid = $1::regclass", [name]
                )
                session.query(f"ALTER VIEW {name} OWNER TO {owner}")


@contextmanager
def without_views(session: PostgresSession, table: TableName, actions: Mapping[str, str] | str) -> Iterator[None]:
    """Drop the views that `require_no_view` would find, and create them again afterwards."""
    saved = []
    for kind, name, action in _views(session, table, actions):
        if kind != "view":
            raise session.blocked_by(kind, name, action)
        with _blaming(session, "view", name, action):
            saved.append((name, action, session.query(_CREATE_VIEW, [name])[0][0], _Relation(session, name)))
    for name, action, _, _ in reversed(saved):
        with _blaming(session, "view", name, action):
            session.query(f"DROP VIEW {name}")
    yield
    for name, action, definition, view in saved:
        with _blaming(session, "view", name, action):
            session.query(definition)
            view.restore_properties()
            view.restore_parts()


@contextmanager
def without_triggers(session: PostgresSession, table: TableName, actions: Mapping[str, str]) -> Iterator[None]:
    """Do the same for the triggers, rules and policies that use these columns. The server sees to the other parts."""
    kinds = ("trigger", "rule", "policy")
    parts = _parts(session, qualified(table), actions)
    saved = [(part, actions[part.column]) for part in parts if part.column and part.kind in kinds]
    for part, _ in saved:
        session.query(f"DROP {part.kind} {part.name}")
    yield
    for part, action in saved:
        with _blaming(session, part.kind, part.name, action):
            for sql in part.statements:
                session.query(sql)


def rebuild_table(session: PostgresSession, table: TableName, action: str) -> None:
    """Put a copy in a table's place. Only that frees the numbers of dropped columns, of which a table has 1,600."""
    query, name, scratch = session.query, qualified(table), "_tailrace_scratch"
    old = f"{quote(table[0])}.{scratch}"
    with without_views(session, table, action):
        query(f"LOCK TABLE {name}")
        relation, columns = _Relation(session, name), query(_COLUMNS, [name])
        for part in relation.parts:
            if not part.statements:
                raise session.blocked_by(part.kind, part.name, action)
        for (sql,) in query(_DROP_REFERENCES, [name]):
            query(sql)
        query(f"ALTER TABLE {name} RENAME TO {scratch}")
        query(f"CREATE TABLE {name} (LIKE {old} INCLUDING ALL EXCLUDING INDEXES EXCLUDING CONSTRAINTS)")
        names = ", ".join(column for column, _, _ in columns)
        if names:
            query(f"INSERT INTO {name} ({names}) OVERRIDING SYSTEM VALUE SELECT {names} FROM {old}")
        else:
            query(f"INSERT INTO {name} SELECT FROM {old}")
        relation.restore_properties()
        sequences = {column: sequence for column, _, sequence in query(_COLUMNS, [name])}
        for column, is_identity, sequence in columns:
            if is_identity:
                query("SELECT setval($1, nextval($2))", [sequences[column], sequence])
            elif sequence:
                query(f"ALTER SEQUENCE {sequence} OWNED BY {name}.{column}")
        query(f"DROP TABLE {old}")
        for column, is_identity, sequence in columns:
            if is_identity:
                ((short,),) = query("SELECT (parse_ident($1))[2]", [sequence])
                query(f"ALTER SEQUENCE {sequences[column]} RENAME TO {quote(short)}")
        relation.restore_parts()
