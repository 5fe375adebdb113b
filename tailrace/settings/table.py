"""These are the settings of `tailrace run`. Each is a flag, a key of `tailrace.toml` and a `TAILRACE_*` variable."""

from typing import NamedTuple

from tailrace.actors.remote import address
from tailrace.actors.runtime import log
from tailrace.actors.runtime.config import MAX_WORKERS
from tailrace.settings import handlers, values
from tailrace.settings.values import Parser


class Setting(NamedTuple):
    """The definition of one setting."""

    name: str
    parse: Parser
    metavar: str
    """This is empty for a flag that takes no value."""
    help: str
    repeats: bool = False
    has_flag: bool = True

    @property
    def variable(self) -> str:
        """The name of the setting's environment variable."""
        return "TAILRACE_" + self.name.upper().replace("-", "_")


_SNAPSHOT = values.choice("initial", "never", "only")
_TABLES_HELP = "the tables to capture, such as 'shop.*,!shop.tmp_*' (default: the URL's database, or all)"
_ROWS = (
    Setting("source", values.path, "SOURCE", "mysql://USER:PASSWORD@HOST:PORT[/DB], or binlog files", True, False),
    Setting("password", values.verbatim, "TEXT", "the source's password", has_flag=False),
    Setting("password-file", values.path, "FILE", "read the source's password from this file"),
    Setting("to", values.path, "DEST", "send changes to a file, a URL, none, or - for stdout (the default)", True),
    Setting("consumer", values.text, "NAME", "keep a cursor for a program that uses tailrace.connect()", True),
    Setting("format", values.format, "FORMAT", "tailrace (the default), debezium, canal or maxwell, with any ?options"),
    Setting("tables", values.patterns, "PATTERNS", _TABLES_HELP),
    Setting("snapshot", _SNAPSHOT, "WHEN", "when to read existing rows: initial (the default), never or only"),
    Setting("snapshot-delay", values.duration, "TIME", "wait this long before the snapshot"),
    Setting("snapshot-rate", values.whole(1, 10**9), "ROWS", "snapshot at most this many rows a second"),
    Setting("from", values.start, "START", "start at now, earliest, FILE:POS, gtid:SET or a time, with no snapshot"),
    Setting("until-end", values.switch, "", "deliver every change that is already committed, then exit"),
    Setting("server-id", values.whole(1, 2**32 - 1), "N", "read the binlog with this server_id (default: random)"),
    Setting("source-timeout", values.duration, "TIME", "reconnect if the server is silent this long (default: 30s)"),
    Setting("schema", values.path, "FILE", "a SQL file that defines the tables as they were where this run starts"),
    Setting("handler", handlers.handler, "MODULE:CLASS", "run this handler on every batch", True),
    Setting("handler-timeout", values.duration, "TIME", "restart a worker whose hook takes longer (default: 5m)"),
    Setting("workers", values.whole(0, MAX_WORKERS), "N", "run the handlers in this many processes (default: 1)"),
    Setting("ray", values.host_and_port, "HOST:PORT", "run the workers on the Ray cluster that has this head node"),
    Setting("listen", address.parse, "ADDRESS", "let workers on other machines join at tcp://HOST:PORT"),
    Setting("keys", values.path, "DIR", "the folder of the cluster's and its workers' keys (default: tailrace-keys)"),
    Setting("store-size", values.size, "SIZE", "keep at most this much data for slow destinations (default: 1GB)"),
    Setting("retain", values.duration, "TIME", "keep delivered changes this long for a replay, within --store-size"),
    Setting("log-format", values.choice(*log.FORMATS), "FORMAT", "write the log as text (the default) or json"),
    Setting("metrics", values.text, "HOST:PORT", "serve Prometheus metrics, /healthz and /readyz at this address"),
    Setting("metrics-token-file", values.path, "FILE", "the bearer token for /metrics; required except on loopback"),
    Setting("metrics-canal", values.text, "NAME", "also export Canal's canal_instance_* metrics for this destination"),
    Setting("name", values.stream_name, "NAME", "the stream's name, among those that share a destination or database"),
    Setting("recover", values.switch, "", "rebuild lost or stale state from the destinations' checkpoints, then run"),
    Setting("shared-disk", values.switch, "", "with a state database: every machine sees the same destination files"),
    Setting(
        "state", values.path, "DIR|URL", "the state folder (default: .tailrace), or postgresql://... or mysql://..."
    ),
)

SETTINGS = {setting.name: setting for setting in _ROWS}
