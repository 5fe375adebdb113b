"""Reads `--schema`, which defines tables that neither the schema history nor the server can describe."""

import hashlib
import logging
from pathlib import Path

from tailrace.protocol.errors import UsageError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog
from tailrace.protocol.state.reader_state import BinlogState

log = logging.getLogger(__name__)


def read_schema_file(path: Path) -> bytes:
    """Return the SQL in a `--schema` file."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        message = f"--schema {str(path)!r} cannot be read: {error.strerror}."
        raise UsageError(message, code="schema.invalid_file") from None


def load_schema_file(path: Path, catalog: Catalog) -> str:
    """Put the file's tables into an empty catalog, and return the file's SHA-256."""
    catalog.load_dump(sql := read_schema_file(path))
    if not catalog.names():
        raise UsageError(f"--schema {str(path)!r} has no CREATE TABLE.", code="schema.invalid_file")
    return hashlib.sha256(sql).hexdigest()


def apply_schema_file(path: Path, catalog: Catalog, state: BinlogState, here: Position) -> dict[str, str]:
    """Define the tables that are unknown at `here` from the file. Return what to add to `schema_files`.

    A file is applied only once. If it stays on the command line, it may later describe a table that has changed.
    """
    given = Catalog(catalog.dialect)
    digest = load_schema_file(path, given)
    if applied := state.schema_files.get(digest):
        log.info("--schema %r was applied at %s. To apply it again, change it; a comment will do.", str(path), applied)
        return {}
    used = False
    for db, name in given.names():
        if catalog.definition(db, name):
            continue
        if definition := given.definition(db, name):
            # The file may omit foreign keys, and cascades may have been missed while the table was unknown.
            catalog.define(definition._replace(foreign_keys=None))
            used = True
            log.info("From %s on, %r is read as --schema defines it.", here, f"{db}.{name}")
        else:
            log.warning("--schema does not define %r: %s.", f"{db}.{name}", given.why_unknown(db, name))
    if not used:
        log.warning("--schema %r defines no table that is unknown at %s.", str(path), here)
    return {digest: str(here)}
