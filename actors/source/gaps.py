"""Warnings of changes that a server may keep out of its log, and that a stream would therefore lack."""

from tailrace.actors.source.cascades import warn_of_cascades
from tailrace.actors.source.server import Server
from tailrace.protocol.tables import TableFilter


def warn_of_gaps(server: Server, tables: TableFilter) -> None:
    """A run calls this once for each server that it reads."""
    warn_of_cascades(server.query, tables)
