"""What a worker and its cluster must agree on, and the only settings that leave the cluster's machine."""

from collections.abc import Sequence

from tailrace.actors.handlers.spec import HandlerSpec, modules_of
from tailrace.actors.remote import code
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.messages import WorkerConfig


def release() -> str:
    from importlib.metadata import version

    return version("tailrace")


def terms_of(config: PipelineConfig) -> WorkerConfig:
    modules = modules_of(config.handler)
    digests = code.digests(modules)
    for module in modules:
        if module not in digests and module.partition(".")[0] != "tailrace":
            raise TailraceError(
                f"there is no module {module!r} in the current folder or on Python's path, to compare the workers' "
                "handlers with.\nRun from the folder that holds it, install it, or set PYTHONPATH."
            )
    return WorkerConfig("", config.handler, config.handler_timeout, digests)


def plan_from(terms: WorkerConfig) -> PipelineConfig:
    """A worker has no use for a source or a destination."""
    return PipelineConfig(source=("",), handler=terms.handlers, handler_timeout=terms.handler_timeout)


def objection(terms: WorkerConfig, handlers: Sequence[str] | None) -> str | None:
    """Why a worker with these handlers of its own, if any, cannot serve. No option's value is repeated."""
    if handlers is not None:
        theirs, ours = ([HandlerSpec.unpack(text) for text in each] for each in (terms.handlers, handlers))
        names = [", ".join(spec.use for spec in each) or "none" for each in (theirs, ours)]
        hint = "Give the worker the cluster's handler settings, or none."
        if names[0] != names[1]:
            return f"the cluster's handlers are {names[0]}, and the worker's are {names[1]}.\n{hint}"
        for there, here in zip(theirs, ours, strict=True):
            for option in sorted({*there.options, *here.options}):
                if repr(there.options.get(option)) != repr(here.options.get(option)):
                    return f"the option {option!r} of the handler {here.use} differs from the cluster's.\n{hint}"
    if found := code.difference(terms.code, code.digests(modules_of(terms.handlers))):
        return f"its handler code is not the cluster's: {found}.\nPut the same files on both, and start them again."
    return None
