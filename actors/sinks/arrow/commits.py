"""Commits in two phases, so that a kill loses and repeats nothing in a destination without transactions."""

import os
import time
import zlib
from collections.abc import Callable, Sequence

from tailrace.actors.runtime.backoff import Backoff
from tailrace.actors.sinks.arrow.interface import ArrowTables, Intent
from tailrace.actors.sinks.arrow.record import MetadataRecord, NewerFormatError, StreamEntry, UnfinishedCommit
from tailrace.actors.sinks.base import UnavailableError
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.checkpoint import Checkpoint

_PATIENCE = 10.0
"""The seconds for which another stream's commit may stand still, before this writer finishes it."""


class Committer:
    """Reads and changes the metadata record for one writer. `prepare_step` turns a packed schema change into an intent.

    `check` sees each record that is read, and raises if the writer's uncommitted work does not fit it.
    """

    record: MetadataRecord
    """The record as it was last read or stored."""

    def __init__(
        self,
        tables: ArrowTables,
        prepare_step: Callable[[str], Intent | None],
        check: Callable[[MetadataRecord], None],
    ) -> None:
        self._tables, self._stream = tables, tables.stream_name
        self._prepare_step, self._check = prepare_step, check

    def load(self) -> MetadataRecord:
        """Read the record."""
        name, (number, text) = self._tables.name, self._tables.load_record()
        try:
            record = MetadataRecord.parse(number, text) if number else MetadataRecord(0, int(time.time() * 1000))
            for entry in record.streams.values() if not hasattr(self, "record") else ():
                entry.tables()
        except NewerFormatError:
            message = f"{name} was written by a newer version of Tailrace, and is left untouched."
            raise TailraceError(message, code="destination.newer_format", hint="Upgrade Tailrace.") from None
        except (ValueError, TypeError, LookupError, AttributeError, zlib.error):
            hint = "Restore the destination from a backup, and run with --recover. Or give --to an empty destination."
            message = f"the metadata record of {name} cannot be read."
            raise TailraceError(message, code="destination.damaged", hint=hint) from None
        self._check(record)
        self._adopt(record)
        return record

    def settle(self) -> MetadataRecord:
        """Read the record once no commit is unfinished, except perhaps a schema change of this stream."""
        number, since, backoff = -1, 0.0, Backoff(0.01, 0.25)
        while commit := self.load().unfinished:
            if commit.stream == self._stream and commit.changes_schema:
                break
            if self.record.number != number:
                number, since = self.record.number, time.monotonic()
            if commit.stream == self._stream or time.monotonic() > since + _PATIENCE:
                self.finish()
            else:
                time.sleep(backoff.next_delay())
        return self.record

    def raise_version(self) -> None:
        """Make the next version exceed that of any rows that an earlier writer wrote without a commit."""
        while not self._store(self.record):
            self.settle()

    def commit(
        self, after: StreamEntry, previous: Checkpoint | None, intents: Sequence[Intent], steps: Sequence[str]
    ) -> bool:
        """Store the entry, with these changes, if the stream's checkpoint is still `previous`. Call `settle` first."""
        stream, before = self._stream, self.record.finished(self._stream)
        commit = UnfinishedCommit(os.urandom(8).hex(), stream, after, intents, steps, bool(steps), not steps)
        while (record := self.record).finished(stream).checkpoint == previous:
            if not (intents or steps):
                if self._store(record.with_entry(stream, after)):
                    return True
            elif record.unfinished:
                return False
            elif self._store(record._replace(unfinished=commit)) or self._is_stored(commit):
                self.finish()
                return self._outcome(after, previous)
            if self.settle().finished(stream) == after != before:
                return True
        return False

    def abandon(self) -> None:
        """Forget this stream's unfinished schema change, with the next change to the record."""
        self.record = self.record._replace(unfinished=None)

    def finish(self) -> None:
        """Apply the rest of the unfinished commit. Other writers may do so at the same time."""
        first = self.record.unfinished
        while first and (commit := self.record.unfinished) and commit.id == first.id:
            for intent in commit.intents:
                self._tables.apply(intent)
            if not self._store(self._with_next_step(commit) if commit.steps else self._finished(commit)):
                self.load()

    def _with_next_step(self, commit: UnfinishedCommit) -> MetadataRecord:
        try:
            intents = [intent] if (intent := self._prepare_step(commit.steps[0])) else []
        except TailraceError as error:
            # The next run may make another plan, with other settings, and other streams need not wait for it.
            if not (commit.has_begun or isinstance(error, UnavailableError)):
                self._store(self.record._replace(unfinished=None))
            raise
        return self.record._replace(unfinished=commit._replace(intents=intents, steps=commit.steps[1:], has_begun=True))

    def _finished(self, commit: UnfinishedCommit) -> MetadataRecord:
        """A writer that has opened the destination during a schema change stays its writer."""
        after, now = commit.after, self.record.finished(commit.stream).checkpoint
        if commit.changes_schema and after.checkpoint and now:
            after = after._replace(checkpoint=after.checkpoint._replace(writer=now.writer, generation=now.generation))
        return self.record.with_entry(commit.stream, after)._replace(unfinished=None)

    def _is_stored(self, commit: UnfinishedCommit) -> bool:
        found = self.load().unfinished
        return bool(found and found.id == commit.id)

    def _outcome(self, after: StreamEntry, previous: Checkpoint | None) -> bool:
        found = self.record.finished(self._stream)
        if found != after and found.checkpoint == previous:
            raise UnavailableError(f"{self._tables.name} is unavailable: another stream abandoned a schema change.")
        return found == after

    def _store(self, record: MetadataRecord) -> bool:
        # Versions keep up with the clock, so that they also exceed those of rows that are newer than a restored record.
        origin = max(record.origin, int(time.time() * 1000) - record.number)
        record = record._replace(number=record.number + 1, origin=origin)
        if is_stored := self._tables.store_record(record.number, record.text()):
            self._adopt(record)
        return is_stored

    def _adopt(self, record: MetadataRecord) -> None:
        self.record, self._tables.version = record, record.next_version
