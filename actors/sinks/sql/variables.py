"""The settings of every session on a SQL destination, whatever the server, the account or the environment says.

A setting is listed if Tailrace's statements depend on it. Statements name their engine, row format, character sets,
defaults and schemas themselves. The administrator's choices are left alone: limits on the memory and
temporary space for rows, tablespaces, encryption and logging.
"""

from collections.abc import Mapping

from tailrace.actors.source import session

LOCK_TIMEOUT = 5
"""The seconds to wait for a connection or a lock, before the destination counts as unavailable."""

MYSQL: Mapping[str, str] = {
    **session.VARIABLES,
    # A value is stored as it is, or refused. With both checks off, MariaDB finds a duplicate key only at the commit.
    "sql_mode": "'STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION'",
    "unique_checks": "1",
    "foreign_key_checks": "1",
    # Each statement may run, and does what it says.
    "transaction_read_only": "0",
    "tx_read_only": "0",
    "sql_safe_updates": "0",
    "sql_if_exists": "0",
    "alter_algorithm": "'DEFAULT'",
    # These are the defaults. With much lower limits, an UPDATE or a DELETE scans its table.
    "range_optimizer_max_mem_size": "8388608",
    "optimizer_max_sel_args": "16000",
    "optimizer_max_sel_arg_weight": "32000",
    # A locking read gives the latest commit, by which a writer learns that it is fenced.
    "innodb_snapshot_isolation": "OFF",
    # A transaction stays open for as long as the source's takes to arrive.
    "idle_write_transaction_timeout": "0",
    "lock_wait_timeout": str(LOCK_TIMEOUT),
    "innodb_lock_wait_timeout": str(LOCK_TIMEOUT),
}
"""The values are SQL. Each is set if the server has the variable."""

MYSQL_IF_ALLOWED = ("sql_require_primary_key", "sql_generate_invisible_primary_key")
"""A table has the source's key, or none. Turning these off may need SESSION_VARIABLES_ADMIN."""

POSTGRESQL: Mapping[str, str] = {
    # Types, functions and operators are the system's own, and a table is one whose rows have a ctid.
    "search_path": "pg_catalog",
    "default_table_access_method": "heap",
    # Values come and go in one form. The client's encoding is an option of the connection.
    "standard_conforming_strings": "on",
    "bytea_output": "hex",
    "TimeZone": "UTC",
    "timezone_abbreviations": "Default",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    # A policy that would hide rows from a DELETE, or from `verify`, gives an error instead.
    "row_security": "off",
    # A duplicate key is expected at times, and must not end the session.
    "exit_on_error": "off",
    "lock_timeout": f"{LOCK_TIMEOUT}s",
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    # Keys are looked up by index, whatever the statistics of a table that has just been filled say.
    **dict.fromkeys(("enable_bitmapscan", "enable_indexscan", "enable_nestloop", "enable_tidscan"), "on"),
    **dict.fromkeys(("enable_hashjoin", "enable_indexonlyscan", "enable_mergejoin", "enable_seqscan", "jit"), "off"),
}
"""Each setting is applied if the server has it, for one transaction, since a pooler may share the session."""

POSTGRESQL_SCANS: Mapping[str, str] = {
    **dict.fromkeys(("enable_hashjoin", "enable_indexonlyscan", "enable_mergejoin", "enable_seqscan"), "on"),
    "enable_nestloop": "off",
}
"""These replace some of the above for a statement that reads whole tables."""
