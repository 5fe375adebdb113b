"""Performs the intents that the writer has prepared. Each takes effect once, however often and late it is applied.

An intent names its table's identity and a step. The table stores the step in the same commit as the change.
"""

from pyiceberg.exceptions import CommitFailedException
from pyiceberg.schema import Schema
from pyiceberg.table import Table

from tailrace.actors.sinks.arrow.interface import Intent
from tailrace.actors.sinks.iceberg.catalog import IcebergCatalog
from tailrace.actors.sinks.iceberg.errors import cause_of
from tailrace.actors.sinks.iceberg.files import StepFiles, identity_of
from tailrace.actors.sinks.iceberg.maintenance import purge
from tailrace.actors.sinks.iceberg.merge import commit_changes, describe_all
from tailrace.actors.sinks.iceberg.record import RecordTable
from tailrace.actors.sinks.iceberg.snapshots import TableContents, commit_files
from tailrace.actors.sinks.iceberg.storage import delete_files
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.tables.schema_diff import TableName

START_OVER = "Or drop the table from the catalog. It is read again at its next change, or after `tailrace snapshot`."

_ATTEMPTS = 10


def intent_for(action: str, name: TableName, files: StepFiles, **details: object) -> Intent:
    """Return the intent of a stream's next step in a table."""
    step = {"table": list(name), "identity": identity_of(files.table), "stream": files.stream, "step": files.step}
    return {"action": action, **step, **details}


def apply_intent(catalog: IcebergCatalog, record: RecordTable, intent: Intent) -> None:
    """Perform an intent. It starts again from the table's new state whenever another commit comes first."""
    for remaining in reversed(range(_ATTEMPTS)):
        try:
            if "permit" in intent:
                _create(catalog, record, intent)
            _attempt(catalog, intent)
            return
        except CommitFailedException:
            if not remaining:
                raise
        except FileNotFoundError as error:
            # A writer that has applied the same intent first deletes some of its files, so one miss proves nothing.
            if not remaining:
                raise missing_file(tuple(intent["table"]), error) from None


def missing_file(name: TableName, error: FileNotFoundError) -> TailraceError:
    """Return the error for a table that needs a file that is gone."""
    return TailraceError(
        f"the Iceberg table {'.'.join(name)} lacks a file: {cause_of(error)}.",
        code="iceberg.missing_file",
        hint=f"Put that file back. {START_OVER}",
    )


def _create(catalog: IcebergCatalog, record: RecordTable, intent: Intent) -> None:
    """The permit is a file that exists from the preparation to the creation. So a dropped table never comes back."""
    io, name = record.table().io, tuple(intent["table"])
    if io.new_input(intent["permit"]).exists():
        if catalog.load(name) is None:
            catalog.create(name, Schema.model_validate_json(intent["schema"]), intent["identity"], intent["location"])
        delete_files(io, [intent["permit"]])


def _pending(catalog: IcebergCatalog, intent: Intent, name: TableName) -> StepFiles | None:
    """Return the intent's step, if its table has this name and lacks the step."""
    table: Table | None = catalog.load(name)
    if table is None or identity_of(table) != intent["identity"]:
        return None
    files = StepFiles(table, intent["stream"], intent["step"])
    return files if files.last_step < files.step else None


def _attempt(catalog: IcebergCatalog, intent: Intent) -> None:
    action, files = intent["action"], _pending(catalog, intent, tuple(intent["table"]))
    if action == "rename":
        if files:
            catalog.rename(files.table, tuple(intent["to"]))
        if files := _pending(catalog, intent, tuple(intent["to"])):
            commit_files(TableContents(files.table), files)
    elif files is None:
        return
    elif action == "drop":
        catalog.drop(files.table)
        if intent["purges"]:
            purge(files.table)
    elif action == "changes":
        commit_changes(files, intent["data"], intent["keys"], intent["key"], rewrites=intent["rewrites"])
    else:
        schema, contents = Schema.model_validate_json(intent["schema"]), TableContents(files.table)
        removed = [*contents.data, *contents.deletes] if action == "replace" else []
        commit_files(contents, files, describe_all(files, intent.get("data", []), schema), removed, schema=schema)
