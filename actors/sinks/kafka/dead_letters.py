"""The file of messages that were too large for their topics."""

import json
import logging
import os
from collections import Counter
from pathlib import Path

from tailrace.actors.runtime.folders import sync_folder
from tailrace.actors.sinks.kafka.names import shown
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.formats import Message

logger = logging.getLogger(__name__)


def check(path: Path) -> None:
    folder = path.absolute().parent
    fits = path.is_file() if path.exists() else folder.is_dir()
    if not fits or not os.access(path if path.exists() else folder, os.W_OK):
        raise TailraceError(f"{path} cannot be written. Give dead-letters the path of a file in a folder that exists.")


def append(path: Path, letters: list[tuple[str, Message]]) -> None:
    """Durably, before the cursor passes them. The file is opened each time, so it may be moved away."""
    try:
        with path.open("a+b") as file:
            if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                file.write(b"\n")
            file.writelines(_line(topic, message) for topic, message in letters)
            file.flush()
            os.fsync(file.fileno())
        sync_folder(path.absolute().parent)
    except OSError as error:
        raise TailraceError(
            f"{path} cannot be written: {error.strerror}. Fix that, and run the same command."
        ) from None
    for table, count in Counter(shown(message.db, message.table) for _, message in letters).items():
        logger.warning("%d of the messages of %s went to %s, being too large for Kafka.", count, table, path)


def _line(topic: str, message: Message) -> bytes:
    letter = {
        "id": message.id,
        "db": message.db,
        "table": message.table,
        "topic": topic,
        "key": _text(message.key),
        "value": _text(message.value),
        "headers": [(name, _text(value)) for name, value in message.headers],
    }
    return json.dumps(letter, separators=(",", ":")).encode() + b"\n"


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="surrogateescape")
