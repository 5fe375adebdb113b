"""This module holds the checked settings of a run."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

MAX_WORKERS = 256


class PipelineConfig(NamedTuple):
    """Each process receives this config over a pipe, so no password is ever on a command line."""

    source: Sequence[str]
    """This is one URL, or the paths of binlog files."""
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
    """Each entry is a packed `HandlerSpec`, whose options may hold secrets."""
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
    """These are the cursors of the entries of `to`, in order."""
    client_cursors: Mapping[str, Sequence[str]] = {}
    """This maps the cursor of each destination that serves clients to the client cursors that its URL declares."""
    table_cursors: Sequence[str] = ()
    """These are the cursors in `cursors` that belong to table destinations."""
    retain: float = 0
    """The store keeps delivered batches for this many seconds."""
    name: str = ""
    """This tells apart the streams that share a destination or a state database. It is empty without `--name`."""
    recover: bool = False
    shared_disk: bool = False
    scratch: str = ""
    """With a state database, this is the run's private folder for local files. The supervisor sets it."""
    deferring_cursors: Sequence[str] = ()
    """These are the cursors in `cursors` whose destinations have a `commit-every` above zero."""

    def __repr__(self) -> str:
        return "PipelineConfig(...)"

    @property
    def reads_server(self) -> bool:
        """The source is a server, not binlog files."""
        return "://" in self.source[0]

    @property
    def delivers_events(self) -> bool:
        """Anything other than a table destination may read this run's changes."""
        return bool(self.consumer) or not self.cursors or len(self.table_cursors) < len(self.cursors)

    def server_of(self, cursor: str) -> str | None:
        """Return the cursor of the destination that serves clients, if `cursor` is that one or a client's."""
        server = cursor.partition("/")[0]
        return server if server in self.client_cursors else None

    def names_of(self, cursor: str) -> tuple[str, str]:
        """Return the names by which an audience can include a cursor: its own, and its server's if it has one."""
        return cursor, self.server_of(cursor) or cursor

    def handlers_digest(self, stream: str) -> str:
        """Return a digest of the handlers and their options. The stream's id salts it, since options may be secret."""
        import hashlib

        return hashlib.sha256("\0".join((stream, *self.handler)).encode(errors="surrogatepass")).hexdigest()

    def origin(self) -> dict[str, str]:
        """Return the settings that decide where a stream begins, and so cannot change. The reader checks the server."""
        from tailrace.actors.source.url import SourceUrl

        source = "binlog files"
        if self.reads_server:
            database = SourceUrl.parse(self.source[0], self.password).database
            source = f"the database {database!r}" if database else "a whole server"
        name = {"name": self.name} if self.name else {}
        return {"source": source, "from": self.start or "", "snapshot": self.snapshot, **name}
