"""What a cluster is to do. Each process gets it over a pipe, so no password is ever on a command line."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

MAX_WORKERS = 256


class PipelineConfig(NamedTuple):
    source: Sequence[str]
    """One URL, or the paths of binlog files."""
    password: str | None = None
    schema: str | None = None
    tables: str = ""
    snapshot: str = "initial"
    snapshot_delay: float = 0
    start: str | None = None
    until_end: bool = False
    to: Sequence[str] = ()
    consumer: Sequence[str] = ()
    format: str = "tailrace"
    workers: int = 1
    handler: Sequence[str] = ()
    """Each is a packed `Spec` (see handlers/spec.py), whose options may hold secrets."""
    handler_timeout: float = 300
    store_size: int = 1 << 30
    state: str = ".tailrace"
    server_id: int | None = None
    source_timeout: float | None = None
    snapshot_rate: int | None = None
    metrics: str | None = None
    metrics_token_file: str | None = None
    metrics_canal: str | None = None
    listen: str | None = None
    keys: str | None = None
    ray: str | None = None
    cursors: Sequence[str] = ()
    """The cursor of each entry of `to`, in order."""
    client_cursors: Mapping[str, Sequence[str]] = {}
    """For each destination that serves clients, its cursor and the client cursors that its URL declares."""

    def __repr__(self) -> str:
        return "Plan(...)"

    @property
    def reads_server(self) -> bool:
        return "://" in self.source[0]

    def origin(self) -> dict[str, str]:
        """What decides where a stream begins, and so cannot change later. The reader checks the server itself."""
        from tailrace.actors.source.url import SourceUrl

        source = "binlog files"
        if self.reads_server:
            database = SourceUrl.parse(self.source[0], self.password).database
            source = f"the database {database!r}" if database else "a whole server"
        return {"source": source, "from": self.start or "", "snapshot": self.snapshot}
