"""This package helps users test their own handlers and destinations. The names in `__all__` are public."""

from tailrace.testing.conformance import MessageDestinationSuite, TableDestinationSuite
from tailrace.testing.handlers import configured, delete, insert, read, run, transaction, truncate, update

__all__ = [
    "MessageDestinationSuite",
    "TableDestinationSuite",
    "configured",
    "delete",
    "insert",
    "read",
    "run",
    "transaction",
    "truncate",
    "update",
]
