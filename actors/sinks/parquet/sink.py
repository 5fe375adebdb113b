"""Writes each event exactly once to a change log of Parquet files."""

import shlex

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import Destination
from tailrace.actors.sinks.fence import WriterFence
from tailrace.actors.sinks.parquet.commits import CommitLog, ParquetCommit
from tailrace.actors.sinks.parquet.layout import escaped
from tailrace.actors.sinks.parquet.s3 import S3Storage
from tailrace.actors.sinks.parquet.storage import DiskStorage
from tailrace.actors.sinks.parquet.url import ParquetUrl
from tailrace.actors.sinks.parquet.writer import ChangeLogWriter
from tailrace.actors.store.location import locate
from tailrace.actors.store.opening import cursor_command
from tailrace.protocol.errors import command
from tailrace.protocol.state.checkpoint import Checkpoint, RefusalReason, ResumeState
from tailrace.protocol.state.store_metadata import StoredBatch


class ParquetSink(Destination):
    """Each flush commits the staged files together with the checkpoint. `CommitLog` explains how."""

    def __init__(self, url: ParquetUrl, config: PipelineConfig, cursor: str) -> None:
        self._url, self._config, self._cursor = url, config, cursor
        self._storage = S3Storage(url.root, url.s3, str(url)) if url.s3 else DiskStorage(url.root)
        self._folder = "_tailrace/stream" + (config.name and f"-{escaped(config.name)}")
        self._log = CommitLog(self._storage, self._folder, str(url))
        self.fence: WriterFence = WriterFence(str(url), self._hint_for, takeover=url.settings.takeover)
        self._writer: ChangeLogWriter | None = None

    def check(self) -> None:
        self._storage.check()
        found = self.read_checkpoint()
        if not locate(self._config.state).has_store():
            self.fence.check_unused(found)

    def read_checkpoint(self) -> Checkpoint | None:
        found = self._log.read()
        return found.checkpoint if found else None

    def digest_of(self, stored: StoredBatch) -> int:
        return stored.time

    def probe(self, state: ResumeState | None) -> None:
        if state:
            found = self._log.read()
            self._written = self.fence.resume(found.checkpoint if found else None, state, state.acknowledged())
            self._committed = (found or ParquetCommit(self._written))._replace(checkpoint=self._written)
            self._is_acknowledged = bool(found and found.checkpoint[:2] == state[:2])

    def open(self, state: ResumeState) -> None:
        self.probe(state)
        # A run that may still be refused must not fence the one that is writing.
        if self.fence.is_verified:
            self._acquire()

    def _acquire(self) -> None:
        writer = self.fence.writer
        self._log.acquire(writer, self._committed)
        self.fence.is_acquired = True
        self._log.recover(self._committed, is_acknowledged=self._is_acknowledged)
        self._writer = ChangeLogWriter(self._url, self._log, self._config.name, writer[:8], self._committed.events)

    def write(self, stored: StoredBatch) -> None:
        if self.fence.verify(stored.seq, stored.time):
            self._acquire()
            return
        assert self._writer
        self._writer.add(stored.batch)
        self._written = stored.checkpoint_after(self._written, stored.time)

    def flush(self) -> bytes:
        if self._writer and self._written != self._committed.checkpoint:
            self._committed = ParquetCommit(self._written, self._writer.events, self._writer.finish())
            self._log.commit(self._committed)
        return self._written.resume_token

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None
        self._log.close()

    def _hint_for(self, reason: RefusalReason) -> str:
        add = cursor_command("add", self._cursor)
        match reason:
            case RefusalReason.FENCED:
                return "For a second stream, use a new state folder and another --name."
            case RefusalReason.FOREIGN:
                return (
                    "For a second stream, choose another --name or folder. "
                    "To append to the other stream's events in its place, add takeover=true to the URL."
                )
            case RefusalReason.TAKEN_OVER:
                return f"To take it back, add takeover=true to the URL, and run: {add}"
            case RefusalReason.AHEAD:
                return "To go on from this state folder, give --to a new folder or prefix."
        snapshot = command(f"snapshot '*.*' --for {shlex.quote(self._cursor)}")
        move = "move any remaining files away, and " if reason is RefusalReason.MISSING else ""
        return f"To go on without the lost changes, and snapshot the tables again, {move}run:\n  {add}\n  {snapshot}"
