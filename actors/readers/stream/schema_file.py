"""`--schema` for a server: the user's word on tables that neither the history nor the server can describe."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path

from tailrace.protocol.errors import UsageError
from tailrace.protocol.position import Position
from tailrace.protocol.schema.catalog import Catalog

log = logging.getLogger(__name__)

_NOTE = "log/schema-file/"


def read_schema_file(path: Path, catalog: Catalog) -> bytes:
    """Puts the file's tables into an empty catalog, and gives its bytes."""
    try:
        sql = path.read_bytes()
    except OSError as error:
        raise UsageError(f"--schema {str(path)!r} cannot be read: {error.strerror}.") from None
    catalog.load_dump(sql)
    if not catalog.names():
        raise UsageError(f"--schema {str(path)!r} has no CREATE TABLE.")
    return sql


def apply_schema_file(path: Path, catalog: Catalog, notes: Mapping[str, bytes], here: Position) -> dict[str, bytes]:
    """Defines the tables that are unknown `here`, and gives the notes to save with them.

    A file counts once: left on the command line, it would later describe a table as it no longer is.
    """
    given = Catalog(catalog.dialect)
    note = _NOTE + hashlib.sha256(read_schema_file(path, given)).hexdigest()
    if note in notes:
        log.info(
            "--schema %r was applied at %s. To apply it here too, change it; a comment will do.",
            str(path),
            notes[note].decode(),
        )
        return {}
    used = False
    for db, name in given.names():
        if catalog.definition(db, name):
            continue
        if definition := given.definition(db, name):
            catalog.define(definition)
            used = True
            log.info("From %s on, %r is read as --schema defines it.", here, f"{db}.{name}")
        else:
            log.warning("--schema does not define %r: %s.", f"{db}.{name}", given.why_unknown(db, name))
    if not used:
        log.warning("--schema %r defines no table that is unknown at %s.", str(path), here)
    return {note: str(here).encode()}
