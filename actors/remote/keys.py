"""This module manages CURVE keys, and the folder in which `tailrace keys` stores them. No error shows a secret."""

import os
import re
import stat
import struct
from pathlib import Path
from typing import NamedTuple

import zmq
from zmq.utils import z85

from tailrace.protocol.errors import TailraceError, UsageError

DEFAULT_KEY_FOLDER = "tailrace-keys"
_KEY = r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}"
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_MAX_FILE_BYTES = 1 << 20
_CREATE_HINT = "On the cluster's machine, create keys with: tailrace keys NAME"


class KeyPair(NamedTuple):
    """A key pair is encoded in Z85."""

    public: str
    secret: str

    def __repr__(self) -> str:
        return "KeyPair(...)"


class WorkerKey(NamedTuple):
    """A worker holds its own secret key, and the cluster's public key."""

    secret: str
    cluster: str

    def __repr__(self) -> str:
        return "WorkerKey(...)"


def new_pair() -> KeyPair:
    """Generate a key pair."""
    public, secret = zmq.curve_keypair()
    return KeyPair(public.decode(), secret.decode())


def public_of(secret: str) -> str:
    """Derive the public key from a secret key."""
    return zmq.curve_public(secret.encode()).decode()


def _is_key(text: str) -> bool:
    try:
        return bool(re.fullmatch(_KEY, text) and z85.decode(text.encode()))
    except struct.error:
        return False


def _invalid(path: object, problem: str, hint: str = _CREATE_HINT) -> UsageError:
    return UsageError(f"{path} {problem}.", code="worker.invalid_key_file", hint=hint)


def _read(path: Path, *, secret: bool) -> dict[str, str]:
    """Read a file in which each line has a name and a key."""
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            raise _invalid(path, "is not a file")
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _invalid(path, f"cannot be read: {error.strerror}") from None
    if len(data) > _MAX_FILE_BYTES:
        raise _invalid(path, "is larger than the limit of 1 MB", "Check that it is the right file.")
    if mode & (0o077 if secret else 0o022):
        text = f"other users can {'read' if secret else 'change'} {path}."
        raise UsageError(text, code="worker.key_file_exposed", hint=f"Run: chmod 600 {path}")
    found: dict[str, str] = {}
    for number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1):
        match line.split():
            case words if not words or words[0].startswith("#"):
                pass
            case [name, key] if re.fullmatch(_NAME, name) and _is_key(key) and name not in found:
                found[name] = key
            case _:
                raise _invalid(f"line {number} of {path}", "does not hold a unique name and a key")
    return found


def _write(path: Path, text: str, flag: int = os.O_EXCL) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | flag, 0o600), "w") as file:
        file.write(text)


def read_worker_key(path: str) -> WorkerKey:
    """Read the file that `--key` names."""
    found = _read(Path(path), secret=True)
    if found.keys() != {"secret", "cluster"}:
        raise _invalid(path, "is not a worker's key")
    return WorkerKey(**found)


class KeyFolder:
    """A key folder holds the cluster's secret key, the list of allowed public keys, and new workers' keys."""

    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.list = self.path / "allowed"
        self._cluster = self.path / "cluster.key"

    def secret(self) -> str:
        """Return the cluster's secret key."""
        found = _read(self._cluster, secret=True)
        if found.keys() != {"secret"}:
            raise _invalid(self._cluster, "is not a cluster's key")
        return found["secret"]

    def allowed(self) -> dict[str, str]:
        """Map each public key that may join to its name."""
        return {key: name for name, key in _read(self.list, secret=False).items()}

    def add(self, names: list[str]) -> list[Path]:
        """Create and allow a key for each name, and the cluster's key if it is missing. No file is overwritten."""
        files = [self.path / f"{name}.key" for name in names]
        try:
            taken = set(self.allowed().values()) if self.list.exists() else set()
            for name, file in zip(names, files, strict=True):
                if file == self._cluster or not re.fullmatch(_NAME, name):
                    hint = "Use up to 64 letters, digits and dashes. The name 'cluster' is reserved."
                    raise UsageError(f"{name!r} cannot name a worker's key.", code="worker.invalid_key_name", hint=hint)
                if name in taken or os.path.lexists(file):
                    hint = f"Choose another name. To replace the key, delete {file} and its line in {self.list}."
                    raise UsageError(f"a key named {name} already exists.", code="worker.key_exists", hint=hint)
                taken.add(name)
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not os.path.lexists(self._cluster):
                _write(self._cluster, f"# The cluster's secret key. It stays here.\nsecret {new_pair().secret}\n")
            cluster = public_of(self.secret())
            if self.list.exists() and self.list.read_bytes()[-1:] not in b"\n":
                _write(self.list, "\n", os.O_APPEND)
            for name, file in zip(names, files, strict=True):
                pair = new_pair()
                _write(file, f"# For: tailrace worker --key {file.name}\nsecret {pair.secret}\ncluster {cluster}\n")
                _write(self.list, f"{name} {pair.public}\n", os.O_APPEND)
        except OSError as error:
            text = f"keys cannot be written to {self.path}: {error.strerror}."
            raise TailraceError(text, code="worker.key_write_failed") from None
        return files
