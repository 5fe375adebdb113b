"""What the destinations that take their rows as Arrow tables share. Only their sink processes import pyarrow."""

from tailrace.actors.sinks.tables.settings import TABLE_OPTIONS

ARROW_TABLE_OPTIONS = (*(option for option in TABLE_OPTIONS if option != "indexes"), "zero-dates")
"""The URL options that every `ArrowWriter` takes. `TableSettings.parse` reads them."""
