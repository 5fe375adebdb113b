"""The connection to ClickHouse over HTTP, and the classification of its errors."""

import io
import json
import logging
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import clickhouse_connect
import pyarrow as pa
import urllib3
from clickhouse_connect.driver.exceptions import ClickHouseError

from tailrace.actors.sinks.base import RESUME_HINT, UnavailableError
from tailrace.actors.sinks.clickhouse.names import quoted
from tailrace.actors.sinks.clickhouse.url import ClickHouseUrl
from tailrace.actors.sinks.options import TLS_OPTIONS, secret_of
from tailrace.actors.sinks.tls import tls_context
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.tables.schema_diff import TableName

OLDEST_VERSION = (25, 3)
_CONNECT_SECONDS, _FIRST_ANSWER_SECONDS = 10, 20
_SLOWEST_BYTES_A_SECOND = 500_000
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"

_SETTINGS = {
    # A statement is finished when it is answered.
    "async_insert": "0",
    "alter_sync": "2",
    "mutations_sync": "2",
    "database_atomic_wait_for_drop_and_detach_synchronously": "0",
    # Tables and rows are stored as they are given.
    "data_type_default_nullable": "0",
    "enable_time_time64_type": "1",
    "input_format_arrow_allow_missing_columns": "0",
    "input_format_arrow_case_insensitive_column_matching": "0",
    "insert_deduplicate": "0",
    "optimize_on_insert": "0",
    # A query gives all current rows, or fails.
    "do_not_merge_across_partitions_select_final": "0",
    "final": "0",
    "limit": "0",
    "offset": "0",
    "additional_result_filter": "",
    "additional_table_filters": "{}",
    "transform_null_in": "1",
    "use_query_cache": "0",
    "use_skip_indexes_if_final": "0",
    **{f"{kind}_overflow_mode": "throw" for kind in ("read", "result", "timeout", "set", "sort", "distinct")},
    "output_format_arrow_string_as_string": "0",
    "output_format_arrow_low_cardinality_as_dictionary": "0",
    "output_format_arrow_record_batch_size_bytes": str(4 << 20),
    # These limits guard against a user's mistakes.
    "max_partitions_per_insert_block": "0",
    "max_query_size": str(64 << 20),
    "max_table_size_to_drop": "0",
}
"""What Tailrace depends on, whatever the account's profile says. A server that lacks a setting does not get it."""
_UNLISTED = ("limit", "offset")
"""`system.settings` shows 0 for these, whatever they are."""

_PASSING = frozenset(
    """ABORTED CANNOT_ALLOCATE_MEMORY CANNOT_FSYNC CANNOT_READ_ALL_DATA CANNOT_SCHEDULE_TASK DEADLOCK_AVOIDED
    CANNOT_WRITE_TO_FILE_DESCRIPTOR MEMORY_LIMIT_EXCEEDED NETWORK_ERROR NOT_ENOUGH_SPACE QUERY_WAS_CANCELLED
    QUOTA_EXCEEDED S3_ERROR SERVER_OVERLOADED SOCKET_TIMEOUT TABLE_IS_READ_ONLY TIMEOUT_EXCEEDED TOO_MANY_MUTATIONS
    TOO_MANY_PARTS TOO_MANY_SIMULTANEOUS_QUERIES UNFINISHED""".split()  # noqa: SIM905
)
_RACES = frozenset(("UNKNOWN_TABLE", "TABLE_IS_DROPPED", "TABLE_ALREADY_EXISTS"))
_LOGIN = frozenset(("AUTHENTICATION_FAILED", "REQUIRED_PASSWORD", "UNKNOWN_USER", "WRONG_PASSWORD"))
_DENIED = frozenset(("ACCESS_DENIED", "READONLY", "SETTING_CONSTRAINT_VIOLATION"))


class StatementError(TailraceError):
    """ClickHouse has rejected a statement. `reason` is its name for the error, and `detail` has no row's values."""

    code = "clickhouse.statement_rejected"

    def __init__(self, destination: str, reason: str, detail: str) -> None:
        super().__init__(f"{destination} rejected a statement: {detail}.", hint=RESUME_HINT)
        self.reason, self.detail = reason, detail


class TableRaceError(UnavailableError):
    """A table is missing or is in the way, as when another writer has just applied the same intent."""


def to_stream(rows: pa.Table, compression: str | None = None) -> bytes:
    """Return rows in the format that ClickHouse calls ArrowStream."""
    sink = io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, rows.schema, options=options) as writer:
        writer.write_table(rows)
    return sink.getvalue()


def _tls_files(url: ClickHouseUrl) -> dict[str, str]:
    """Return the path that each TLS option names. A file that cannot be used must not pass for an outage."""
    files = {key: os.path.expanduser(url.options[key]) for key in TLS_OPTIONS if key in url.options}
    if files:
        tls_context(files)
    return files


class ClickHouseConnection:
    """A client without a session, so that a scan and an insert can run at the same time."""

    def __init__(self, url: ClickHouseUrl) -> None:
        self._url, self.name = url, str(url)
        password = secret_of(url.options, "password")
        self._password = password.decode(errors="replace") if password else url.password
        self._files = _tls_files(url)
        self._client: Any = None
        self._seconds = _FIRST_ANSWER_SECONDS
        """The time limit of a statement. It doubles when it expires, so that a slow statement eventually completes."""
        self.is_working = False
        """Whether the last request was answered."""
        # The library's warnings repeat its exceptions, and may quote rows.
        logging.getLogger("clickhouse_connect").setLevel(logging.CRITICAL)

    def open(self) -> None:
        """Log in, and check the server's version and the account's settings."""
        self.close()
        url = self._url
        with self._translating():
            self._client = clickhouse_connect.get_client(
                host=url.address.host,
                port=url.address.port,
                interface="https" if url.uses_tls else "http",
                username=url.user,
                password=self._password,
                ca_cert=self._files.get("ssl-ca"),
                client_cert=self._files.get("ssl-cert"),
                client_cert_key=self._files.get("ssl-key"),
                tls_mode="strict" if self._password else "mutual",
                client_name="tailrace",
                compress=False,
                connect_timeout=_CONNECT_SECONDS,
                send_receive_timeout=_FIRST_ANSWER_SECONDS,
                query_retries=0,
                autogenerate_session_id=False,
            )
        if not self._client.min_version(oldest := ".".join(map(str, OLDEST_VERSION))):
            message = f"{self.name} has version {self._client.server_version}, and Tailrace needs {oldest} or later."
            raise TailraceError(message, code="clickhouse.unsupported_server", hint="Upgrade ClickHouse.")
        for name, value in _SETTINGS.items():
            if (found := self._client.server_settings.get(name)) and (found.value != value or name in _UNLISTED):
                if found.readonly and found.value != value:
                    raise TailraceError(
                        f"{self.name} does not let the account {url.user} set {name} to {value!r}.",
                        code="clickhouse.access_denied",
                        hint="Give the account a settings profile without readonly, and without that constraint.",
                    )
                self._client.set_client_setting(name, value)

    def close(self) -> None:
        """Disconnect, if connected."""
        client, self._client, self.is_working = self._client, None, False
        if client:
            client.close_connections()
            client.close()

    def run(self, statement: str, *, size: int = 0, has_values: bool = False) -> None:
        """Run a statement that works on `size` bytes. With `has_values`, only an error's name is shown."""
        with self._translating(size, has_values):
            self._client.raw_query(statement)

    def select(self, query: str) -> list[list[Any]]:
        """Return the rows of a query about the catalog. A 64-bit number may come as text."""
        with self._translating():
            return [json.loads(line) for line in self._client.raw_query(query, fmt="JSONCompactEachRow").splitlines()]

    def insert(self, table: TableName, rows: pa.Table) -> None:
        """Insert rows into the columns of the same names."""
        data = to_stream(rows, None if self._url.address.is_loopback else "lz4")
        target = f"{quoted(*table)} ({', '.join(map(quoted, rows.column_names))})"
        with self._translating(len(data), has_values=True):
            self._client.raw_insert(target, insert_block=data, fmt="ArrowStream")

    def stream(self, query: str, *, size: int = 0) -> Iterator[pa.Table]:
        """Yield the result of a query as it arrives. One that is cut short raises an error."""
        with self._translating(size, has_values=True):
            response = self._client.raw_stream(query, settings={"max_block_size": 8192}, fmt="ArrowStream")
            with closing(_Response(response)) as body:
                try:
                    yield from (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(body))
                except pa.ArrowException:
                    raise ConnectionError("the result of a query broke off") from None
                body.require_end()

    @contextmanager
    def _translating(self, size: int = 0, has_values: bool = False) -> Iterator[None]:
        if self._client:
            seconds = self._seconds + size / _SLOWEST_BYTES_A_SECOND
            self._client.timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=seconds)
        try:
            yield
        except (ClickHouseError, urllib3.exceptions.HTTPError, OSError) as error:
            self.is_working = getattr(error, "code", None) is not None
            raise self._rejection(error, has_values) if self.is_working else self._failure(error) from None
        self.is_working = True

    def _rejection(self, error: Exception, has_values: bool) -> TailraceError:
        """Return the error for an exception that the server has sent."""
        reason = getattr(error, "name", None) or f"error {getattr(error, 'code', '')}"
        text = re.split(r"\(version |\(for url ", str(error).rpartition("DB::Exception: ")[2])[0]
        is_safe = not has_values or reason in _DENIED
        detail = f"{text.partition(f'({reason})')[0].strip().rstrip('.')[:400]} ({reason})" if is_safe else reason
        if reason in _LOGIN:
            hint = "Correct the user and the password, and run again."
            return TailraceError(f"{self.name} rejected the login.", code="clickhouse.login_failed", hint=hint)
        if reason in _DENIED:
            hint = "Grant the account what docs/clickhouse.md lists, and run again."
            return TailraceError(f"{self.name} denied access: {detail}.", code="clickhouse.access_denied", hint=hint)
        if reason in _PASSING | _RACES:
            return (TableRaceError if reason in _RACES else UnavailableError)(f"{self.name} is unavailable: {detail}.")
        return StatementError(self.name, reason, detail)

    def _failure(self, error: BaseException) -> TailraceError:
        """Return the error for a request that ClickHouse has not answered. Its URL and body are not shown."""
        status = re.search(r"^HTTP driver received HTTP status (\d+)", str(error))
        while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
            error = cause
        while isinstance(error, urllib3.exceptions.SSLError) and isinstance(error.args[0], BaseException):
            error = error.args[0]
        if isinstance(error, ssl.SSLCertVerificationError):
            message = f"the certificate of {self.name} is not accepted: {error.verify_message.rstrip('.')}."
            return TailraceError(message, code="clickhouse.tls_failed", hint="Name its authority's file with ssl-ca.")
        if isinstance(error, ssl.SSLError) and getattr(error, "reason", "") == "WRONG_VERSION_NUMBER":
            hint = "Write clickhouse://, or use the port that has TLS, which is 8443."
            return UnavailableError(f"{self.name} is unavailable: it does not answer with TLS.", hint=hint)
        if status and int(status[1]) < 500 and status[1] not in ("408", "429"):
            message = f"{self.name} answers with HTTP status {status[1]}, and not as ClickHouse does."
            hint = "Use the port of the HTTP interface, which is 8123, or 8443 with clickhouses://."
            return TailraceError(message, code="clickhouse.not_clickhouse", hint=hint)
        if isinstance(error, TimeoutError):
            self._seconds *= 2 if self._client else 1
            return UnavailableError(f"{self.name} is unavailable: it does not answer.")
        if isinstance(error, OSError):
            return UnavailableError(f"{self.name} is unavailable: {error.strerror or error}.")
        return UnavailableError(f"{self.name} is unavailable: {status[0] if status else type(error).__name__}.")


class _Response(io.RawIOBase):
    """The body of a response. Arrow takes an early end for the end of the rows, so this checks for the end marker."""

    def __init__(self, response: Any) -> None:
        self._response, self._tail = response, b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data: bytes = self._response.read(size)
        self._tail = (self._tail + data[-8:])[-8:]
        return data

    def require_end(self) -> None:
        if self._tail != _END_OF_STREAM or self._response.read(1):
            raise ConnectionError("the result of a query broke off")

    def close(self) -> None:
        self._response.close()
        self._response.release_conn()
