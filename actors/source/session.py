"""This module gives every session the same variables, whatever the server's global values and `init_connect` are.

A variable is listed if Tailrace's queries, or the server's dump thread, depend on it. The others only affect writes,
functions that are not used, logging, or the choice among equivalent plans. Limits on a session's memory and temporary
space stay as the administrator set them: a query that exceeds one fails with the server's error.
"""

from collections.abc import Callable, Mapping
from typing import Any

# The later statements depend on these. Every server either has them or skips the comment that names them.
_FIRST_STATEMENT = """SET NAMES utf8mb4, sql_mode = '', sql_select_limit = 18446744073709551615, sql_big_selects = 1,
    completion_type = 'NO_CHAIN' /*!50708 , max_execution_time = 0 */ /*M!100101 , max_statement_time = 0 */"""

LOCK_WAIT_TIMEOUT = 86400

VARIABLES: Mapping[str, str] = {
    # Each statement gets a new read view, and holds no lock afterwards. MariaDB before 11.1 has only the second name.
    "autocommit": "1",
    "transaction_isolation": "'REPEATABLE-READ'",
    "tx_isolation": "'REPEATABLE-READ'",
    # A query reads the table itself, as it is now.
    "query_cache_type": "OFF",
    "use_secondary_engine": "OFF",
    "system_versioning_asof": "DEFAULT",
    "timestamp": "DEFAULT",
    # Values, definitions and errors always have the same format.
    "time_zone": "'+00:00'",
    "old_mode": "''",
    "lc_messages": "'en_US'",
    "sql_quote_show_create": "1",
    "show_gipk_in_create_table_and_information_schema": "ON",
    "sql_auto_is_null": "0",
    "cte_max_recursion_depth": "1000",
    # A range of keys is read by its index, and sent as it is read. Any sort compares whole keys, and the sort buffer
    # must hold 15 of those.
    "range_optimizer_max_mem_size": "0",
    "sql_buffer_result": "0",
    "max_sort_length": "65536",
    "sort_buffer_size": "2097152",
    # The connection survives long idle periods and a full store. After a lock timeout, information_schema would
    # silently leave the table out.
    "wait_timeout": "2147483",
    "idle_transaction_timeout": "0",
    "idle_readonly_transaction_timeout": "0",
    "net_read_timeout": "120",
    "net_write_timeout": "86400",
    "lock_wait_timeout": str(LOCK_WAIT_TIMEOUT),
    # MariaDB's dump thread would leave out the changes of sessions that have this set.
    "skip_replication": "0",
}
"""The values are SQL. Each is set only if the server has the variable, so a version that removes one still works."""

ROWS: Mapping[str, str] = {
    **VARIABLES,
    # Text comes in its column's own character set, and a key may be any date that a table can hold.
    "character_set_results": "NULL",
    "sql_mode": "'ALLOW_INVALID_DATES'",
    "net_write_timeout": "2147483",
}
"""These variables are for a session that reads a table's rows."""

DUMP: Mapping[str, str] = {
    **VARIABLES,
    # MySQL reads these under their old or new names, by version.
    "@master_binlog_checksum": "@@global.binlog_checksum",
    "@source_binlog_checksum": "@@global.binlog_checksum",
    "@master_heartbeat_period": "1000000000",
    "@source_heartbeat_period": "1000000000",
    "@mariadb_slave_capability": "4",  # MARIA_SLAVE_CAPABILITY_GTID
    # Only the request says where the binlog starts and ends. Tailrace acknowledges no commit and displaces no replica.
    "@slave_connect_state": "NULL",
    "@slave_until_gtid": "NULL",
    "@slave_gtid_strict_mode": "0",
    "@slave_gtid_ignore_duplicates": "0",
    "@rpl_semi_sync_slave": "0",
    "@rpl_semi_sync_replica": "0",
    "@slave_uuid": "NULL",
    "@replica_uuid": "NULL",
}
"""These variables are for a session that requests the binlog."""


def prepare(query: Callable[..., list[tuple[Any, ...]]], variables: Mapping[str, str]) -> None:
    """Set the variables in a new session, and end any transaction or table lock that `init_connect` left."""
    query(_FIRST_STATEMENT)
    query("COMMIT")
    query("UNLOCK TABLES")
    known = {name for name, _ in query("SHOW SESSION VARIABLES WHERE Variable_name IN %s", (list(variables),))}
    query("SET " + ", ".join(f"{name} = {value}" for name, value in variables.items() if name in known or "@" in name))
