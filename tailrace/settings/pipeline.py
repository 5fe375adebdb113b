"""This module turns settings into a `PipelineConfig`, fills in dependent defaults, and rejects conflicts."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.registry import capabilities_of, cursor_of, table_cursors
from tailrace.actors.source.url import SourceUrl
from tailrace.actors.store.location import locate
from tailrace.protocol.binlog.seek.start_position import StartPosition
from tailrace.protocol.errors import UsageError, command
from tailrace.protocol.state.store_metadata import STANDARD_OUTPUT, check_consumer_name
from tailrace.protocol.state_option import is_state_url, state_with_name
from tailrace.protocol.table_filter import TableFilter
from tailrace.settings.files import read_text
from tailrace.settings.handlers import with_stream_name


def config_of(settings: Mapping[str, Any]) -> PipelineConfig:
    """Return the checked config of a run with these settings."""
    fields = {name.replace("-", "_"): value for name, value in settings.items()}
    fields.pop("log_format", None)  # It applies before there is a config, so a variable carries it.
    if not fields.get("source"):
        hint = f"Run: {command('run mysql://USER:PASSWORD@HOST/DATABASE')}"
        raise UsageError("no source is given.", code="settings.missing_value", hint=hint)
    if "from" in fields:
        fields["start"] = str(StartPosition.parse(fields.pop("from")))
    if "password_file" in fields:
        del fields["password_file"]
        fields["password"] = password_of(settings)
    config = PipelineConfig(**fields)
    config = config._replace(state=state_with_name(config.state, config.name))
    if config.name:
        config = config._replace(handler=with_stream_name(config.handler, config.name))
    _check_source(config)
    TableFilter(config.tables)
    if not config.metrics and (config.metrics_token_file or config.metrics_canal):
        raise _conflict("--metrics-token-file and --metrics-canal need --metrics.", "Add it, or leave them out.")
    _check_workers(config)
    return _with_destinations(config._replace(snapshot=_snapshot(config, settings)), "to" in settings)


def check_disks(config: PipelineConfig) -> None:
    """Raise if a run with a state database would write files that a standby on another machine does not have."""
    if not is_state_url(config.state):
        if config.shared_disk:
            raise _conflict("--shared-disk applies only to a state database.")
        return
    for destination, cursor in zip(config.to, config.cursors, strict=True):
        if capabilities_of(destination).uses_local_disk and not config.shared_disk:
            raise UsageError(
                f"{cursor} writes to this machine's disk, so a standby on another machine could not continue it.",
                code="state.local_destination",
                hint="If every run sees the same files at that path, add --shared-disk. Otherwise choose another "
                "destination, or keep the state in a folder.",
            )


def password_of(settings: Mapping[str, Any]) -> str | None:
    """Return the source's password from `password` or `password-file`, if either is set."""
    if "password-file" not in settings:
        return settings.get("password")
    if "password" in settings:
        raise _conflict("both password and password-file are set.", "Leave one out.")
    return re.sub(r"\r?\n\Z", "", read_text(settings["password-file"], "the password file"))


def _check_source(config: PipelineConfig) -> None:
    if any("://" in source or ("@" in source and not os.path.exists(source)) for source in config.source):
        if len(config.source) > 1:
            raise _conflict("SOURCE takes either one URL or binlog files.", "Put a destination after --to.")
        SourceUrl.parse(config.source[0], config.password)
        if config.source_timeout is not None and config.source_timeout < 2:
            message = "--source-timeout must be at least 2s, because an idle server sends one heartbeat a second."
            raise UsageError(message, code="settings.invalid_value")
    elif config.server_id or config.source_timeout is not None:
        raise _conflict("--server-id and --source-timeout do not apply to binlog files.", "Leave them out.")
    elif config.password is not None:
        raise _conflict("a password is set, but binlog files need none.")


def _check_workers(config: PipelineConfig) -> None:
    add_listen = "Add --listen tcp://HOST:PORT, with this machine's address."
    if config.ray and not config.listen and not config.ray.startswith(("127.", "localhost:", "[::1]:")):
        raise _conflict("--ray needs --listen, so that Ray's nodes can reach this machine.", add_listen)
    if config.ray and config.listen and config.listen.startswith(("tcp://*", "tcp://0.0.0.0:", "tcp://[::]")):
        raise _conflict("Ray's workers cannot join at a wildcard address.", "Give --listen one that they can reach.")
    if not config.listen and config.keys:
        raise _conflict("--keys is only for workers on other machines.", f"{add_listen} Or leave --keys out.")
    if not config.listen and not config.workers:
        raise _conflict("--workers 0 leaves all the work to other machines, but none can join.", add_listen)
    if not config.handler_timeout:
        raise UsageError("--handler-timeout must be above zero.", code="settings.invalid_value")


def _snapshot(config: PipelineConfig, settings: Mapping[str, Any]) -> str:
    snapshot = config.snapshot
    if config.start or not config.reads_server:
        snapshot = settings.get("snapshot", "never")
        if snapshot != "never":
            cause = "--from means" if config.start else "binlog files allow"
            raise _conflict(f"{cause} no snapshot, so --snapshot {snapshot} cannot apply.")
    if snapshot == "never" and "snapshot-delay" in settings:
        raise _conflict("this run takes no snapshot, so --snapshot-delay cannot apply.")
    if config.recover and (snapshot == "only" or not config.reads_server):
        raise _conflict("--recover applies only to a stream that follows a server's binlog.")
    if config.snapshot_rate and not config.reads_server:
        raise _conflict("binlog files allow no snapshot, so --snapshot-rate cannot apply.")
    return snapshot


def _with_destinations(config: PipelineConfig, is_given: bool) -> PipelineConfig:
    destinations = list(config.to) if is_given or config.consumer else [STANDARD_OUTPUT]
    if "none" in destinations:
        if len(destinations) > 1:
            raise _conflict("--to none allows no other destination.", "For a file of that name, write ./none.")
        destinations = []
    cursors = [cursor_of(each, locate(config.state)) for each in destinations]
    for name, count in Counter([*cursors, *map(check_consumer_name, config.consumer)]).items():
        if count > 1:
            message = f"{name!r} is given twice as a destination or consumer."
            urls = (url for url, cursor in zip(destinations, cursors, strict=True) if cursor == name)
            hint = next((capabilities_of(url).duplicate_hint for url in urls), "") or "Leave one out."
            raise UsageError(message, code="settings.duplicate_destination", hint=hint)
    capabilities = list(zip(cursors, map(capabilities_of, destinations), strict=True))
    clients = {name: each.client_cursors for name, each in capabilities if each.serves_clients}
    return config._replace(
        to=destinations,
        cursors=cursors,
        client_cursors=clients,
        table_cursors=table_cursors(cursors),
        deferring_cursors=tuple(name for name, each in capabilities if each.commit_every),
    )


def _conflict(message: str, hint: str = "Leave it out.") -> UsageError:
    return UsageError(message, code="settings.conflict", hint=hint)
