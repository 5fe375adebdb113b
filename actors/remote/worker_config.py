"""A worker and its cluster must agree on these settings, which are the only ones that leave the cluster's machine."""

from collections.abc import Sequence

from tailrace.actors.handlers.spec import HandlerSpec, module_not_found, modules_of
from tailrace.actors.remote import handler_code
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.messages import WorkerConfig
from tailrace.protocol.state_option import shown_state

RELEASE_HINT = "Install the same release on both."


def release() -> str:
    """Return the installed version of Tailrace."""
    from importlib.metadata import version

    return version("tailrace")


def worker_config_of(config: PipelineConfig) -> WorkerConfig:
    """Return what the cluster sends to a worker, without the worker's name."""
    modules = modules_of(config.handler)
    digests = handler_code.digests(modules)
    for module in modules:
        if module not in digests and module.partition(".")[0] != "tailrace":
            raise module_not_found("the workers' handlers cannot be compared with the cluster's", module)
    return WorkerConfig("", config.handler, config.handler_timeout, digests, shown_state(config.state))


def pipeline_config_of(config: WorkerConfig) -> PipelineConfig:
    """Return the config for a worker's process. It has no source or destination, and only hints name the state."""
    timeout = config.handler_timeout
    return PipelineConfig(("",), handler=config.handlers, handler_timeout=timeout, state=config.state_folder)


def check_compatible(config: WorkerConfig, handlers: Sequence[str] | None) -> None:
    """Raise if this worker's code, or its own `handlers`, differ from the cluster's. No option's value is shown."""
    if handlers is not None:
        theirs, ours = ([HandlerSpec.unpack(text) for text in each] for each in (config.handlers, handlers))
        names = [", ".join(spec.use for spec in each) or "none" for each in (theirs, ours)]
        hint = "Give the worker the cluster's handler settings, or none."
        if names[0] != names[1]:
            text = f"the cluster's handlers are {names[0]}, and the worker's are {names[1]}."
            raise TailraceError(text, code="worker.handlers_differ", hint=hint)
        for there, here in zip(theirs, ours, strict=True):
            for option in sorted({*there.options, *here.options}):
                if repr(there.options.get(option)) != repr(here.options.get(option)):
                    text = f"the option {option!r} of the handler {here.use} differs from the cluster's."
                    raise TailraceError(text, code="worker.handlers_differ", hint=hint)
    if found := handler_code.difference(config.digests, handler_code.digests(modules_of(config.handlers))):
        hint = "Put the same files on both machines, and start the cluster and the worker again."
        raise TailraceError(f"{found}.", code="worker.code_differs", hint=hint)
