"""The dead-letter file, which gets the messages that are too large for their topics."""

import base64
import json
import logging
import os
from collections import Counter
from pathlib import Path

from tailrace.actors.runtime.folders import sync_folder
from tailrace.actors.sinks.base import translating_write_errors
from tailrace.actors.sinks.kafka.names import display_name
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import Message

logger = logging.getLogger(__name__)


def check(path: Path) -> None:
    """Raise unless the file can be written or created."""
    folder = path.absolute().parent
    is_usable = path.is_file() if path.exists() else folder.is_dir()
    if not is_usable or not os.access(path if path.exists() else folder, os.W_OK):
        hint = "Give dead-letters the path of a file in a folder that exists."
        raise TailraceError(f"{path} cannot be written.", code="file.write_failed", hint=hint)


def append(path: Path, letters: list[tuple[str, Message]], *, is_binary: bool) -> None:
    """Append (topic, message) pairs durably. The file is opened each time, so that users may move it away."""
    with translating_write_errors(path):
        with path.open("a+b") as file:
            if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                file.write(b"\n")
            file.writelines(_line(topic, message, is_binary) for topic, message in letters)
            file.flush()
            os.fsync(file.fileno())
        sync_folder(path.absolute().parent)
    for table, count in Counter(display_name(message.db, message.table) for _, message in letters).items():
        logger.warning("%d of the messages of %s are too large for Kafka, and went to %s.", count, table, path)


def _line(topic: str, message: Message, is_binary: bool) -> bytes:
    shown = _base64 if is_binary else _text
    letter = {
        "id": message.id,
        "db": message.db,
        "table": message.table,
        "topic": topic,
        **({"encoding": "base64"} if is_binary else {}),
        "key": shown(message.key),
        "value": shown(message.value),
        "headers": [(name, shown(value)) for name, value in message.headers],
    }
    return json.dumps(letter, separators=(",", ":")).encode() + b"\n"


def _base64(data: bytes | None) -> str | None:
    return None if data is None else base64.b64encode(data).decode()


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="surrogateescape")
