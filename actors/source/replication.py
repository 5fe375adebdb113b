"""A source that gets changes from other servers: whether all of those reach its own log."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tailrace.actors.source.errors import NO_ACCESS, ServerError, printable
from tailrace.actors.source.hints import account_of, to_configure

if TYPE_CHECKING:
    from tailrace.actors.source.server import SourceServer

_FILTERS = (
    "replicate_do_db",
    "replicate_ignore_db",
    "replicate_do_table",
    "replicate_ignore_table",
    "replicate_wild_do_table",
    "replicate_wild_ignore_table",
    "replicate_do_domain_ids",
    "replicate_ignore_domain_ids",
    "replicate_ignore_server_ids",
)
# Managed services keep their own tables in these out of every replica.
_SYSTEM = ("mysql.", "sys.", "information_schema.", "performance_schema.")
_REPAIR = "If a stream has already read from it, then copy the tables again: tailrace snapshot --anew"


class Replication:
    """The server's replication at one moment, as far as the account can see it."""

    def __init__(self, server: "SourceServer") -> None:
        self._server = server

    @cached_property
    def _channels(self) -> list[dict[str, Any]] | None:
        """None if the account may not see them. On MySQL, the check of grants then names the missing privilege."""
        try:
            return self._server.channels()
        except ServerError as error:
            if error.errno not in NO_ACCESS:
                raise
            return None

    @property
    def is_replica(self) -> bool:
        """Whether it replicates now, or may do so again."""
        variables = self._server.variables
        if variables.get("group_replication_group_name"):
            return True
        if self._channels is not None:
            return bool(self._channels)
        # MariaDB records each replicated transaction here, also if it replicates by file and offset.
        return bool(variables.get("gtid_slave_pos")) or self._is_running()

    def faults(self) -> Iterator[str]:
        if logs_replicated_changes(self._server):
            return
        variables, fix = self._server.variables, to_configure(self._server, "log_slave_updates", "ON")
        if variables.get("wsrep_provider", "").lower() not in ("", "none") and variables.get("wsrep_on") != "OFF":
            yield (
                "the server is a Galera node that keeps the other nodes' changes out of its own log.\n"
                f"To log them, {fix}\n{_REPAIR}"
            )
        elif self._is_running():
            yield (
                "the server is a replica that keeps replicated changes out of its own log.\n"
                f"Read from its primary; or {fix}\n{_REPAIR}"
            )

    def warnings(self) -> Iterator[str]:
        if not self.is_replica:
            return
        if not logs_replicated_changes(self._server) and not self._is_running():
            yield (
                "the server has been a replica, and log_slave_updates is OFF. If its replication starts again, the "
                "stream lacks the replicated changes.\n"
                f"If it is to stay a replica, {to_configure(self._server, 'log_slave_updates', 'ON')}"
            )
        if filters := self._filters():
            yield (
                f"the server is a replica with replication filters ({printable('; '.join(filters))}), so the stream "
                "lacks the primary's changes that they leave out.\nIf those matter, read from the primary."
            )
        if self._channels is None and self._server.dialect.mariadb:
            yield (
                "the server is or was a replica, and this account may not see its replication status. So it is not "
                "known whether a filter of one connection keeps changes from it.\nAs an administrator, run:\n"
                f"  GRANT SLAVE MONITOR ON *.* TO {printable(account_of(self._server))};"
            )

    def _is_running(self) -> bool:
        if self._channels is None:
            return any(int(count) for _, count in self._server.query("SHOW GLOBAL STATUS LIKE 'Slaves_running'"))
        return any(each["slave_io_running"] != "No" or each["slave_sql_running"] != "No" for each in self._channels)

    def _filters(self) -> list[str]:
        """Without the status, MariaDB's variables still show those that the server was started with."""
        variables, found = self._server.variables, []
        for settings in self._channels or [variables]:
            for name in _FILTERS:
                entries = [each for each in (settings.get(name) or "").split(",") if each]
                if "ignore" in name:
                    entries = [each for each in entries if not f"{each}.".replace("\\", "").startswith(_SYSTEM)]
                if entries:
                    found.append(f"{name} = {','.join(entries)}")
        if (marked := variables.get("replicate_events_marked_for_skip", "REPLICATE")) != "REPLICATE":
            found.append(f"replicate_events_marked_for_skip = {marked}")
        return list(dict.fromkeys(found))


def logs_replicated_changes(server: "SourceServer") -> bool:
    """This cannot change while the server runs."""
    return "ON" in (server.variables.get("log_replica_updates"), server.variables.get("log_slave_updates"))
