"""The names of aliases, indexes and fields. Characters that the server forbids in them get percent escapes."""

import hashlib
import os
import re
from typing import Literal

from tailrace.protocol.tables.schema_diff import TableName

Purpose = Literal["Write", "Build", "Rename"]
"""What a private alias is for. Its capital letter keeps a write to a removed alias from creating an index."""

_MAX_ALIAS_BYTES = 230
_LOOKS_ESCAPED = "%(?=[0-9A-Fa-f]{2})"
_FORBIDDEN_IN_ALIAS = rf'[\\/*?"<>|,#: \0-\x1f\x7f]|{_LOOKS_ESCAPED}'
_METADATA_FIELDS = (
    "data_stream_timestamp|doc|doc_count|feature|field_names|id|ignored|ignored_source|index|index_mode|inference_fields"
    "|nested_path|primary_term|recovery_source|routing|seq_no|size|source|tier|tombstone|ts_routing_hash|tsid|type|version"
)
_FORBIDDEN_IN_FIELD = re.compile(rf"\.|{_LOOKS_ESCAPED}|\A_(?=(?:{_METADATA_FIELDS})\Z)|\A\s(?=\s*\Z)")


def field_name(column: str) -> str:
    """Return a column's field. A dot would make it an object, and the server reserves names such as `_id`."""
    return _escape(_FORBIDDEN_IN_FIELD, column)


def new_token() -> str:
    """Return a text that no other call returns."""
    return os.urandom(8).hex()


def _escape(forbidden: str | re.Pattern[str], text: str) -> str:
    return re.sub(forbidden, lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), text)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


class IndexNames:
    """The names that one stream uses in one destination."""

    def __init__(self, prefix: str, stream_name: str) -> None:
        self._prefix = prefix
        self._own = f"{prefix or 'tailrace'}._tailrace_"
        self.metadata = f"{self._own}cursor"
        """The index of the metadata record and the redo log."""
        self.stream = _digest(stream_name)
        """Stands for the stream in names."""

    def alias(self, name: TableName) -> str:
        """Return the alias that readers use. Unlike an index, an alias may have capital letters."""
        db, table = _escape(rf"{_FORBIDDEN_IN_ALIAS}|\.|\A[-_+]", name[0]), _escape(_FORBIDDEN_IN_ALIAS, name[1])
        alias = ".".join(filter(None, (self._prefix, db, table)))
        if len(alias.encode()) > _MAX_ALIAS_BYTES:
            return f"{_cut(alias, _MAX_ALIAS_BYTES - 17)}~{_digest(alias)}"
        return alias

    def new_index(self, name: TableName) -> str:
        """Return an unused name for a table's index. It starts as the alias does, so that templates can match it."""
        return f"{_cut(self.alias(name).lower(), _MAX_ALIAS_BYTES)}-{new_token()}"

    def private(self, purpose: Purpose, version: int, subject: str) -> str:
        """Return the name of a hidden alias of this stream, which depends only on the arguments."""
        return f"{self._own}{purpose}-{self.stream}-{version:016x}-{_digest(subject)}"

    def private_pattern(self) -> str:
        """Return a wildcard that matches this stream's private aliases."""
        return f"{self._own}*-{self.stream}-*"

    def replay_prefix(self, token: str) -> str:
        """Return the start of the aliases through which any stream's writer replays one redo log."""
        return f"{self._own}Replay-{token}-"

    def parse_private(self, alias: str) -> tuple[str, int] | None:
        """Return the purpose and the version of a private alias of this stream, or None for any other alias."""
        found = re.fullmatch(rf"{re.escape(self._own)}(\w+)-{self.stream}-([0-9a-f]{{16}})-\w+", alias)
        return found and (found[1], int(found[2], 16))

    def is_private(self, alias: str) -> bool:
        """Return whether some stream uses this alias for itself."""
        return alias.startswith(self._own)
