"""This module checks whether a source that replicates from other servers writes all their changes to its binlog."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tailrace.actors.source.errors import NO_ACCESS, ServerError, printable
from tailrace.actors.source.hints import account_of, configure_variable
from tailrace.protocol.errors import TailraceError, command

if TYPE_CHECKING:
    from tailrace.actors.source.server import SourceServer

_FILTERS = (
    *(f"replicate_{rule}_{what}" for what in ("db", "table", "domain_ids") for rule in ("do", "ignore")),
    *("replicate_wild_do_table", "replicate_wild_ignore_table", "replicate_ignore_server_ids"),
)
# Managed services keep their own tables in these databases, and filter them out on every replica.
_SYSTEM = ("mysql.", "sys.", "information_schema.", "performance_schema.")


class Replication:
    """The server's replication status at one moment, as far as the account can see it."""

    def __init__(self, server: "SourceServer") -> None:
        self._server = server

    @cached_property
    def _channels(self) -> list[dict[str, Any]] | None:
        """This is None if the account may not see them. On MySQL, `grant_errors` then names the privilege."""
        try:
            return self._server.channels()
        except ServerError as error:
            if error.errno not in NO_ACCESS:
                raise
            return None

    @property
    def is_replica(self) -> bool:
        """Whether the server is replicating, or may start again."""
        variables = self._server.variables
        if variables.get("group_replication_group_name"):
            return True
        if self._channels is not None:
            return bool(self._channels)
        # MariaDB records each replicated transaction here, even if it replicates by file and offset.
        return bool(variables.get("gtid_slave_pos")) or self._is_running()

    def errors(self) -> Iterator[TailraceError]:
        """Yield an error if the server applies other servers' changes without logging them."""
        server, variables = self._server, self._server.variables
        if logs_replicated_changes(server):
            return
        if variables.get("wsrep_provider", "").lower() not in ("", "none") and variables.get("wsrep_on") != "OFF":
            message, hint = "the server is a Galera node that keeps the other nodes' changes out of its binlog.", ""
        elif self._is_running():
            message = "the server is a replica that keeps replicated changes out of its binlog."
            hint = "Read from its primary, or have this replica log those changes.\n"
        else:
            return
        hint += configure_variable(server, "To log them", "log_slave_updates", "ON")
        hint += f"\nIf a stream has already read from it, then snapshot the tables again: {command('snapshot --anew')}"
        yield TailraceError(message, code="source.replica_updates_not_logged", hint=hint)

    def gap_warnings(self) -> Iterator[TailraceError]:
        """Yield a warning for each way in which a replica's binlog may lack its primary's changes."""
        if not self.is_replica:
            return
        if not logs_replicated_changes(self._server) and not self._is_running():
            yield TailraceError(
                "the server has been a replica, and log_slave_updates is OFF. If its replication starts again, the "
                "stream lacks the replicated changes.",
                code="source.former_replica",
                hint=configure_variable(self._server, "If it is to stay a replica", "log_slave_updates", "ON"),
            )
        if filters := printable("; ".join(self._filters())):
            message = f"the stream lacks the primary's changes that this replica's filters leave out ({filters})."
            hint = "If those changes matter, read from the primary."
            yield TailraceError(message, code="source.replication_filtered", hint=hint)
        if self._channels is None and self._server.dialect.mariadb:
            account = printable(account_of(self._server))
            yield TailraceError(
                "the server is or was a replica, and this account may not see its replication status. So Tailrace "
                "cannot tell whether a filter on one replication connection leaves changes out.",
                code="source.replication_hidden",
                hint=f"As an administrator, run:\n  GRANT SLAVE MONITOR ON *.* TO {account};",
            )

    def _is_running(self) -> bool:
        if self._channels is None:
            return self._server.is_nonzero("Slaves_running")
        return any(each["slave_io_running"] != "No" or each["slave_sql_running"] != "No" for each in self._channels)

    def _filters(self) -> list[str]:
        """List the filters. If the status is hidden, MariaDB's variables still show those that it started with."""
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
    """Return whether log_replica_updates is ON. It cannot change while the server runs."""
    return "ON" in (server.variables.get("log_replica_updates"), server.variables.get("log_slave_updates"))
