"""The commands that start a cluster."""

from collections.abc import Mapping
from typing import Any

from tailrace.actors.handlers.spec import HandlerSpec
from tailrace.actors.runtime.actor import error_of
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.supervisor.launch import run_cluster
from tailrace.cli import logs
from tailrace.protocol.errors import set_state_folder
from tailrace.settings.pipeline import config_of
from tailrace.settings.sources import gather


def run(flags: Mapping[str, Any]) -> None:
    settings = gather(flags)
    logs.use(settings.get("log-format", ""))
    config = config_of(settings)
    set_state_folder(config.state)
    if any(not HandlerSpec.unpack(each).module for each in config.handler):
        from tailrace.preflight import preflight

        preflight(config)
    if failure := run_cluster(config):
        raise error_of(failure._replace(text=StateFolder(config.state).aim(failure.text)))


def demo(flags: Mapping[str, Any]) -> int:
    from tailrace.demo import main

    return main()
