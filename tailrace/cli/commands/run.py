"""`tailrace run` and `tailrace demo` start a cluster."""

from tailrace.actors.handlers.spec import HandlerSpec
from tailrace.actors.runtime.actor import error_of
from tailrace.actors.runtime.forking import fork_children
from tailrace.actors.supervisor.launch import run_cluster
from tailrace.actors.supervisor.process_table import first_specs
from tailrace.cli import logs
from tailrace.cli.commands import Arguments
from tailrace.settings.pipeline import check_disks, config_of


def run(arguments: Arguments) -> None:
    """Run a cluster until it finishes, is stopped or halts."""
    config = config_of(arguments.settings)
    check_disks(config)
    if any(not HandlerSpec.unpack(each).module for each in config.handler):
        from tailrace.preflight import preflight

        preflight(config)
    with logs.without_thread():
        forked = fork_children(first_specs(config) if arguments.owns_process else ())
    if failure := run_cluster(config, forked):
        raise error_of(failure)


def demo(arguments: Arguments) -> None:
    """Run the demo on a throwaway server."""
    from tailrace.demo.show import show

    show()
