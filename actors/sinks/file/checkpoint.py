"""A file's checkpoint is a hidden file beside it. Only `--recover` reads it, so it may be a second behind the file."""

import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tailrace.actors.runtime.folders import replace_file
from tailrace.protocol.messages import pack, unpack
from tailrace.protocol.state.checkpoint import Checkpoint

_SAVE_INTERVAL = 1.0


class FileCheckpoint(NamedTuple):
    """The file has the changes up to `checkpoint` if it ends as `resume_token` says, followed by `rest`."""

    checkpoint: Checkpoint
    resume_token: bytes
    rest: bytes = b""
    """During a rotation, the batch's lines that are still to be written. A new stream could not make them again."""


class CheckpointFile:
    """Saves the checkpoint of the file at `path`. Without write access to its folder, the file has none."""

    def __init__(self, path: Path) -> None:
        self._path = path.with_name(f".{path.name}.checkpoint")
        self._unsaved: FileCheckpoint | None = None
        self._due = 0.0
        self._has_position = False
        """Whether this process has saved a checkpoint that a recovery can resume from."""

    def read(self) -> FileCheckpoint | None:
        """Return the saved checkpoint, or None if there is none that can be read."""
        with suppress(OSError):
            contents = self._path.read_bytes()
            if contents[4:] and contents[:4] == zlib.crc32(contents[4:]).to_bytes(4):
                checkpoint, *rest = unpack(contents[4:])
                return FileCheckpoint(Checkpoint.of(checkpoint), *rest)
        return None

    def update(self, latest: FileCheckpoint, *, at_once: bool) -> None:
        """Take the checkpoint of lines that are durable. Save it if that is due."""
        self._unsaved = latest
        if at_once or not self._has_position or time.monotonic() >= self._due:
            self._has_position = bool(latest.checkpoint.recovery)
            self.save()

    def save(self) -> None:
        """Save the latest checkpoint. If that fails, a recovery uses the older one, or refuses the file."""
        if self._unsaved:
            packed, self._unsaved, self._due = pack(self._unsaved), None, time.monotonic() + _SAVE_INTERVAL
            with suppress(OSError):
                replace_file(self._path, zlib.crc32(packed).to_bytes(4) + packed)
