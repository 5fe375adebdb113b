"""Commits files together with a checkpoint, and fences earlier writers, with no lock and no conditional write.

A stream has one private folder. The name of each file in it starts with a term, which a writer takes when it opens and
which sorts after all earlier ones:

    TERM.claim       The writer has begun to open.
    TERM-N.staged    A Parquet file that readers do not see yet.
    TERM-N.json      A `ParquetCommit`. The one whose name sorts last is the stream's current record.

A writer stores a record, and then lists the folder. If there is no later term, the record is committed, because any
later writer looks at the records after it has stored its claim. Only then are the staged files moved into place. If
there is a later term, that writer either has read the record and commits it again, or overrules it with its own.
No file is ever overwritten, so a request that arrives late does no harm.
"""

import json
import logging
import re
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from typing import IO, NamedTuple, Self

from tailrace.actors.sinks.base import RewindRequested, UnavailableError
from tailrace.actors.sinks.parquet.storage import FileStorage
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.checkpoint import Checkpoint

logger = logging.getLogger(__name__)

_FORMAT = 1
_TERM_LENGTH = 43
_THREADS = 8


class ParquetCommit(NamedTuple):
    """What a commit stores. It is stored as a JSON object, with the number of its format."""

    checkpoint: Checkpoint
    events: int = 0
    """The `_seq` of the last event."""
    files: tuple[tuple[str, str], ...] = ()
    """The name of each file that it staged, and the path at which readers get it."""

    def pack(self) -> bytes:
        """Return the stored form."""
        return json.dumps({"format": _FORMAT, **self._asdict()}).encode()

    @classmethod
    def unpack(cls, packed: bytes, where: str) -> Self:
        """Reverse `pack`. `where` names the file for an error."""
        with suppress(ValueError, TypeError, LookupError):
            if (fields := json.loads(packed))["format"] > _FORMAT:
                message = f"{where} was written by a newer version of Tailrace."
                raise TailraceError(message, code="destination.newer_format", hint="Upgrade Tailrace.")
            files = tuple((staged, target) for staged, target in fields["files"])
            return cls(Checkpoint.of(fields["checkpoint"]), int(fields["events"]), files)
        hint = "Restore that file from a backup. Or write to a new folder, which then needs a snapshot."
        raise TailraceError(f"{where} is damaged.", code="destination.damaged", hint=hint)


class CommitLog:
    """A stream's folder in the destination `name`. A call that finds another writer raises RewindRequested."""

    def __init__(self, storage: FileStorage, folder: str, name: str) -> None:
        self._storage, self._folder, self._name = storage, folder, name
        self._term = self._current = ""
        """This writer's term, and the name of the last record that it has read or committed."""
        self._numbers = count(1)
        self._threads = ThreadPoolExecutor(_THREADS, "parquet")
        self._running: deque[Future[None]] = deque()

    def read(self) -> ParquetCommit | None:
        """Return the current record, if there is one. Write nothing."""
        for _ in range(10):
            if not (name := _last_record(self._names())):
                self._current = ""
                return None
            if (packed := self._storage.read(self._path(name))) is not None:
                self._current = name
                return ParquetCommit.unpack(packed, f"{self._name}/{self._path(name)}")
        raise UnavailableError(f"{self._name} is unavailable: its checkpoint keeps changing while it is being read.")

    def acquire(self, writer: str, record: ParquetCommit) -> None:
        """Fence earlier writers, and commit `record` in place of the one that `read` returned, with the same files."""
        last = max(self._names(), default="0")
        self._term = f"{int(last.partition('-')[0]) + 1:010}-{writer}"
        self._storage.write(self._path(f"{self._term}.claim"), b"")
        self._require_own(self._names())
        self._store(record)

    def recover(self, record: ParquetCommit, *, is_acknowledged: bool) -> None:
        """After `acquire`, finish the commit that a kill interrupted, and remove what earlier writers left."""
        names = set(self._names())
        self._publish([(staged, target) for staged, target in record.files if staged in names])
        for staged, target in () if is_acknowledged else record.files:
            if staged not in names and not self._storage.exists(target):
                text = (
                    "%s/%s was committed, and has since been removed. If no reader has taken it, its events are lost."
                )
                logger.warning(text, self._name, target)
        for name in names - {staged for staged, _ in record.files}:
            if name < self._term:
                self._submit(self._storage.delete, self._path(name))
        self._wait()

    def stage(self) -> tuple[str, IO[bytes]]:
        """Return the name of a new staged file, and a local file for its contents."""
        name = f"{self._term}-{next(self._numbers):010}.staged"
        return name, self._storage.create(self._path(name))

    def finish(self, name: str, file: IO[bytes]) -> None:
        """Store and close a staged file, in the background."""

        def finish() -> None:
            try:
                self._storage.finish(self._path(name), file)
            finally:
                with suppress(OSError):
                    file.close()

        self._submit(finish)

    def commit(self, record: ParquetCommit) -> None:
        """Commit a record whose files were passed to `finish`, and show those files to readers."""
        self._wait()
        self._require_own(names := self._names())
        if not {staged for staged, _ in record.files} <= set(names):
            raise UnavailableError(f"another program has removed staged files from {self._name}/{self._folder}.")
        previous = self._current
        self._store(record)
        self._publish(list(record.files))
        self._storage.delete(self._path(previous))

    def close(self) -> None:
        """Wait for the work in the background, whose results no longer matter."""
        self._threads.shutdown()
        self._threads, self._running = ThreadPoolExecutor(_THREADS, "parquet"), deque()

    def _store(self, record: ParquetCommit) -> None:
        self._current = f"{self._term}-{next(self._numbers):010}.json"
        self._storage.write(self._path(self._current), record.pack())
        self._require_own(self._names())

    def _require_own(self, names: list[str]) -> None:
        if max(names, default="")[:_TERM_LENGTH] != self._term or _last_record(names) != self._current:
            raise RewindRequested  # The next `open` finds out what has happened.

    def _publish(self, files: list[tuple[str, str]]) -> None:
        by_folder = defaultdict(list)
        for staged, target in sorted(files, key=lambda pair: pair[1]):
            by_folder[target.rpartition("/")[0]].append((self._path(staged), target))
        for paths in by_folder.values():
            self._submit(self._storage.move, paths)
        self._wait()

    def _submit(self, work: Callable[..., None], *arguments: object) -> None:
        self._running.append(self._threads.submit(work, *arguments))
        self._wait(keep=_THREADS)

    def _wait(self, keep: int = 0) -> None:
        while len(self._running) > keep:
            self._running.popleft().result()

    def _names(self) -> list[str]:
        return [
            name for name in self._storage.names_in(self._folder) if re.fullmatch(r"[0-9]{10}-[0-9a-f]{32}.+", name)
        ]

    def _path(self, name: str) -> str:
        return f"{self._folder}/{name}"


def _last_record(names: list[str]) -> str:
    return max((name for name in names if name.endswith(".json")), default="")
