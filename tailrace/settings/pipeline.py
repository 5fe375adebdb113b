"""From settings to a plan: the defaults that depend on other settings, and the combinations that are refused."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.canal import declared_cursors
from tailrace.actors.sinks.registry import cursor_of
from tailrace.actors.source.url import SourceUrl
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import UsageError
from tailrace.protocol.state.store_metadata import SERVED, STANDARD_OUTPUT, check_consumer_name
from tailrace.protocol.table_filter import TableFilter
from tailrace.settings.sources import read_text


def config_of(settings: Mapping[str, Any]) -> PipelineConfig:
    fields = {name.replace("-", "_"): value for name, value in settings.items()}
    fields.pop("log_format", None)  # it must hold before there is a plan, so it travels as a variable
    if not fields.get("source"):
        raise UsageError("no source is given. Run: tailrace run mysql://USER:PASSWORD@HOST/DATABASE")
    if "from" in fields:
        fields["start"] = str(StartPosition.parse(fields.pop("from")))
    if "password_file" in fields:
        del fields["password_file"]
        fields["password"] = password_of(settings)
    config = PipelineConfig(**fields)
    _check_source(config)
    TableFilter(config.tables)
    if not config.metrics and (config.metrics_token_file or config.metrics_canal):
        raise UsageError(
            "--metrics-token-file and --metrics-canal need --metrics HOST:PORT. Add it, or leave them out."
        )
    if config.ray and not config.listen and not config.ray.startswith(("127.", "localhost:", "[::1]:")):
        raise UsageError("Ray's nodes must reach this machine. Add --listen tcp://HOST:PORT, with its address.")
    if config.ray and config.listen and config.listen.startswith(("tcp://*", "tcp://0.0.0.0:", "tcp://[::]")):
        raise UsageError("Ray's workers join at the address of --listen. Give it one that they can reach.")
    if not config.listen and config.keys:
        raise UsageError("--keys is for workers on other machines. Add --listen tcp://HOST:PORT, or leave it out.")
    if not config.listen and not config.workers:
        raise UsageError("--workers 0 leaves all the work to other machines. Add --listen tcp://HOST:PORT.")
    if not config.handler_timeout:
        raise UsageError("--handler-timeout must be above zero.")
    config = config._replace(snapshot=_snapshot(config, settings), to=_destinations(config, "to" in settings))
    cursors = [cursor_of(each, StateFolder(config.state)) for each in config.to]
    clients = {
        name: declared_cursors(url) for url, name in zip(config.to, cursors, strict=True) if name.startswith(SERVED)
    }
    return config._replace(cursors=cursors, client_cursors=clients)


def password_of(settings: Mapping[str, Any]) -> str | None:
    if "password-file" not in settings:
        return settings.get("password")
    if "password" in settings:
        raise UsageError("both password and password-file are set. Leave one out.")
    return re.sub(r"\r?\n\Z", "", read_text(settings["password-file"], "the password file"))


def _check_source(config: PipelineConfig) -> None:
    if any("://" in source or ("@" in source and not os.path.exists(source)) for source in config.source):
        if len(config.source) > 1:
            raise UsageError("SOURCE is one URL, or binlog files. A destination goes after --to.")
        SourceUrl.parse(config.source[0], config.password)
        if config.source_timeout is not None and config.source_timeout < 2:
            raise UsageError("--source-timeout must be at least 2s, since an idle server is heard once a second.")
    elif config.server_id or config.source_timeout is not None:
        raise UsageError("--server-id and --source-timeout are for a server, not for binlog files. Leave them out.")
    elif config.password is not None:
        raise UsageError("a password is set, but binlog files need none. Leave it out.")


def _snapshot(config: PipelineConfig, settings: Mapping[str, Any]) -> str:
    snapshot = config.snapshot
    if config.start or not config.reads_server:
        snapshot = settings.get("snapshot", "never")
        if snapshot != "never":
            cause = "--from means" if config.start else "binlog files allow"
            raise UsageError(f"{cause} no snapshot, so --snapshot {snapshot} cannot apply. Leave it out.")
    if snapshot == "never" and "snapshot-delay" in settings:
        raise UsageError("this run takes no snapshot, so --snapshot-delay cannot apply. Leave it out.")
    if config.snapshot_rate and not config.reads_server:
        raise UsageError("binlog files allow no snapshot, so --snapshot-rate cannot apply. Leave it out.")
    return snapshot


def _destinations(config: PipelineConfig, is_given: bool) -> list[str]:
    destinations = list(config.to) if is_given or config.consumer else [STANDARD_OUTPUT]
    if "none" in destinations:
        if len(destinations) > 1:
            raise UsageError("--to none cannot stand beside another destination. For a file of that name: ./none")
        destinations = []
    folder = StateFolder(config.state)
    names = [*(cursor_of(each, folder) for each in destinations), *map(check_consumer_name, config.consumer)]
    for name, count in Counter(names).items():
        if count > 1:
            advice = "Leave one out."
            if name.startswith(("http://", "https://", "webhook:")):
                advice = "A webhook's query is no part of its name. To keep both, end each URL in its own #name=NAME."
            raise UsageError(f"{name!r} is given twice as a destination or consumer. {advice}")
    return destinations
