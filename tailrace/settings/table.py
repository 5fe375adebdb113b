"""Every setting of `tailrace run`. A row here is a flag, a key of `tailrace.toml` and a `TAILRACE_*` variable."""

from typing import NamedTuple

from tailrace.actors.remote import address
from tailrace.actors.runtime import log
from tailrace.actors.runtime.config import MAX_WORKERS
from tailrace.settings import handlers, values
from tailrace.settings.values import Parser


class Setting(NamedTuple):
    name: str
    parse: Parser
    metavar: str
    """Empty for a switch."""
    help: str
    repeats: bool = False
    has_flag: bool = True

    @property
    def variable(self) -> str:
        return "TAILRACE_" + self.name.upper().replace("-", "_")


_ROWS = (
    Setting(
        "source", values.path, "SOURCE", "mysql://user:password@host:port[/database], or binlog files", True, False
    ),
    Setting("password", values.verbatim, "TEXT", "the source's password", has_flag=False),
    Setting("password-file", values.path, "FILE", "read the source's password from this file"),
    Setting("to", values.path, "DEST", "where changes go: - (standard output; the default), a file, a URL, none", True),
    Setting("consumer", values.text, "NAME", "keep a cursor for a program that uses tailrace.connect()", True),
    Setting("format", values.format, "FORMAT", "tailrace (the default), debezium, canal or maxwell, with any ?options"),
    Setting("tables", values.patterns, "PATTERNS", "as in 'shop.*,!shop.tmp_*' (default: the URL's database, or all)"),
    Setting(
        "snapshot", values.choice("initial", "never", "only"), "WHEN", "copy existing rows: initial, never or only"
    ),
    Setting("snapshot-delay", values.duration, "TIME", "wait this long before the snapshot"),
    Setting("snapshot-rate", values.whole(1, 10**9), "ROWS", "copy at most this many rows a second"),
    Setting("from", values.moment, "START", "start at now, earliest, FILE:POS, gtid:SET or a time, with no snapshot"),
    Setting("until-end", values.switch, "", "deliver all that is committed by now, then exit"),
    Setting("server-id", values.whole(1, 2**32 - 1), "N", "the server_id to read the log with (default: a random one)"),
    Setting("source-timeout", values.duration, "TIME", "reconnect if the server is silent this long (default: 30s)"),
    Setting("schema", values.path, "FILE", "SQL that defines tables as they were where this run starts"),
    Setting("handler", handlers.handler, "MODULE:CLASS", "run this handler over every batch", True),
    Setting("handler-timeout", values.duration, "TIME", "restart a worker whose hook takes longer (default: 5m)"),
    Setting("workers", values.whole(0, MAX_WORKERS), "N", "run the handlers in this many processes (default: 1)"),
    Setting("ray", values.host_and_port, "HOST:PORT", "let the Ray cluster with this head node place the workers"),
    Setting("listen", address.parse, "ADDRESS", "let workers on other machines join at tcp://HOST:PORT"),
    Setting("keys", values.path, "DIR", "the folder of the cluster's and its workers' keys (default: tailrace-keys)"),
    Setting("store-size", values.size, "SIZE", "the most that is kept for slow destinations (default: 1GB)"),
    Setting("log-format", values.choice(*log.FORMATS), "FORMAT", "of standard error: text (the default) or json"),
    Setting("metrics", values.text, "HOST:PORT", "serve Prometheus metrics, /healthz and /readyz here"),
    Setting("metrics-token-file", values.path, "FILE", "the bearer token that --metrics requires; needed off loopback"),
    Setting("metrics-canal", values.text, "NAME", "add Canal's canal_instance_* metrics, for this destination"),
    Setting("state", values.path, "DIR", "the state folder (default: .tailrace)"),
)

SETTINGS = {setting.name: setting for setting in _ROWS}
