"""Access to a table's files, with what pyiceberg's own lacks: durable local writes, reused connections, and listing."""

import contextlib
import io
import os
from collections.abc import Iterable
from pathlib import Path

from cachetools import LRUCache
from pyarrow.fs import FileSelector, FileSystem
from pyiceberg.io import FileIO, OutputStream
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO

from tailrace.actors.runtime.folders import sync_folder

_STORE_SETTINGS = ("s3.", "client.", "gcs.", "adls.", "hdfs.")
_file_systems: LRUCache[object, FileSystem] = LRUCache(16)


class DurableFileIO(PyArrowFileIO):
    """A local file is on disk once it is closed, so that no commit refers to a file that a power loss has emptied."""

    def new_output(self, location: str) -> PyArrowFile:
        scheme, netloc, path = self.parse_location(location, self.properties)
        if scheme != "file":
            return super().new_output(location)
        return _LocalFile(location, path, self.fs_by_scheme(scheme, netloc))

    def _initialize_fs(self, scheme: str, netloc: str | None = None) -> FileSystem:
        """pyiceberg makes a FileIO whenever it loads a table, and each would otherwise connect anew."""
        settings = (each for each in self.properties.items() if each[0].startswith(_STORE_SETTINGS))
        key = scheme, netloc, repr(sorted(settings))
        if key not in _file_systems:
            _file_systems[key] = super()._initialize_fs(scheme, netloc)
        return _file_systems[key]


class _LocalFile(PyArrowFile):
    """A file that is written through `_SyncedStream`."""

    def create(self, overwrite: bool = False) -> OutputStream:
        make_folder(Path(self._path).parent)
        return _SyncedStream(io.FileIO(self._path, "w" if overwrite else "x"))


class _SyncedStream(io.BufferedWriter):
    """Closing it syncs the file and its folder."""

    def close(self) -> None:
        if self.closed:
            return
        try:
            self.flush()
            os.fsync(self.fileno())
            sync_folder(Path(self.name).parent)
        finally:
            super().close()


def make_folder(folder: Path) -> None:
    """Create a folder and its parents durably, unless they exist."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def list_files(files: FileIO, folder: str) -> list[str]:
    """Return the locations of the files directly in a folder. It is empty if the user's own FileIO cannot list."""
    if not isinstance(files, PyArrowFileIO):
        return []
    scheme, netloc, path = files.parse_location(folder, files.properties)
    found = files.fs_by_scheme(scheme, netloc).get_file_info(FileSelector(path, allow_not_found=True))
    return [f"{folder}/{each.base_name}" for each in found if each.is_file]


def delete_files(files: FileIO, locations: Iterable[str]) -> None:
    """Delete those of the files that exist."""
    for location in locations:
        with contextlib.suppress(FileNotFoundError):
            files.delete(location)


def remove_empty_folders(location: str) -> None:
    """Remove what is left of a dropped table's local folder, unless it still has files."""
    if location.startswith("file://"):
        for name in ("data", "metadata", ""):
            with contextlib.suppress(OSError):
                Path(location.removeprefix("file://"), name).rmdir()
