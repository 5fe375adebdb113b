"""The few operations on files that the change log needs, and their implementation for a folder on disk."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from tailrace.actors.runtime.folders import replace_file, sync_folder
from tailrace.actors.sinks.base import UnavailableError, folder_or_parent, translating_write_errors
from tailrace.protocol.errors import TailraceError


class FileStorage(ABC):
    """Paths are relative to the destination's root. Several threads may call it at once.

    A change is durable when its call returns, and every later call of any process sees it.
    """

    @abstractmethod
    def check(self) -> None:
        """Raise if the destination cannot be used. Write nothing."""

    @abstractmethod
    def names_in(self, folder: str) -> list[str]:
        """Return the names of a folder's files. A missing folder has none."""

    @abstractmethod
    def exists(self, path: str) -> bool:
        """Return whether there is such a file."""

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """Return a file's contents, or None if it is missing."""

    @abstractmethod
    def write(self, path: str, contents: bytes) -> None:
        """Create a small file in one step."""

    @abstractmethod
    def create(self, path: str) -> IO[bytes]:
        """Return a local file whose contents `finish` stores at `path`. Until then, `path` may have a part of them."""

    @abstractmethod
    def finish(self, path: str, file: IO[bytes]) -> None:
        """Store the file that `create` returned. The caller closes it."""

    @abstractmethod
    def move(self, paths: Sequence[tuple[str, str]]) -> None:
        """Move files, in this order, to targets in one folder. Each target appears whole."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Delete a file, if it exists. This need not be durable."""


class DiskStorage(FileStorage):
    """A folder, which is created if its parent exists."""

    def __init__(self, root: str) -> None:
        self._root = Path(root)

    def check(self) -> None:
        folder = folder_or_parent(self._root, "parquet")
        if not os.access(folder, os.W_OK | os.X_OK):
            hint = "Give --to another path. For a relative path, write parquet://./FOLDER."
            raise TailraceError(f"{folder} cannot be written: permission denied.", code="file.write_failed", hint=hint)

    def names_in(self, folder: str) -> list[str]:
        with self._errors(folder), suppress(FileNotFoundError):
            return os.listdir(self._root / folder)
        return []

    def exists(self, path: str) -> bool:
        return os.path.exists(self._root / path)

    def read(self, path: str) -> bytes | None:
        with self._errors(path), suppress(FileNotFoundError):
            return (self._root / path).read_bytes()
        return None

    def write(self, path: str, contents: bytes) -> None:
        with self._errors(path):
            self._make_folder((self._root / path).parent)
            replace_file(self._root / path, contents)

    def create(self, path: str) -> IO[bytes]:
        with self._errors(path):
            return (self._root / path).open("xb")

    def finish(self, path: str, file: IO[bytes]) -> None:
        # The commit record is written to the same folder, which makes the file's name durable.
        with self._errors(path):
            file.flush()
            os.fsync(file.fileno())

    def move(self, paths: Sequence[tuple[str, str]]) -> None:
        folder = paths[0][1].rpartition("/")[0]
        with self._errors(folder):
            self._make_folder(self._root / folder)
            for source, target in paths:
                os.rename(self._root / source, self._root / target)
            sync_folder(self._root / folder)

    def delete(self, path: str) -> None:
        with self._errors(path):
            (self._root / path).unlink(missing_ok=True)

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            if folder != self._root:
                self._make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
            sync_folder(folder.parent)

    @contextmanager
    def _errors(self, path: str) -> Iterator[None]:
        with translating_write_errors(self._root / path):
            try:
                yield
            except FileNotFoundError:
                # A later writer may have removed this one's files. The next `open` finds out.
                raise UnavailableError(f"a file or folder in {self._root} has disappeared.") from None
