"""From a plan's entries to handlers."""

import importlib
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tailrace.actors.handlers import builtin
from tailrace.actors.handlers.builtin.rule import Rule
from tailrace.actors.handlers.handler import Handler
from tailrace.actors.handlers.heartbeat import HeartbeatHandler
from tailrace.actors.handlers.prometheus import PrometheusHandler
from tailrace.actors.handlers.spec import HandlerSpec
from tailrace.protocol.errors import TailraceError, UserCodeError

_T = TypeVar("_T")
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))


def blame(text: str, error: BaseException, *, code: str = "", hint: str = "") -> UserCodeError:
    """An error that shows the user's own frames, and none of ours above them."""
    report = traceback.TracebackException.from_exception(error)
    while report.stack and report.stack[0].filename.startswith((_OUR_FOLDER, "<frozen importlib", *importlib.__path__)):
        del report.stack[0]
    return UserCodeError(text, "".join(report.format()), code=code, hint=hint)


def load_class(spec: str, base: type[_T]) -> type[_T]:
    """Import a user's class, looking in the current folder first, as `python -m` does."""
    what = base.__name__.lower()
    module_name, _, name = spec.rpartition(":")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise TailraceError(
                f"the {what} {spec} cannot be imported: there is no module {module_name!r} in the current folder "
                f"or on Python's path.\nRun from the folder that holds it, install it, or set PYTHONPATH."
            ) from None
        where = traceback.extract_tb(error.__traceback__)[-1]
        at = "" if isinstance(error, SyntaxError) else f" ({where.filename}, line {where.lineno})"
        raise TailraceError(
            f"the {what} {spec} cannot be imported: {type(error).__name__}: {error}{at}.\n"
            f"Fix that, and run again. To see the whole traceback: {sys.executable} -c 'import {module_name}'"
        ) from None
    found = getattr(module, name, None)
    if isinstance(found, type) and issubclass(found, base):
        return found
    if found is not None:
        raise TailraceError(f"{spec} is not a {what}. Derive the class from tailrace.{base.__name__}.")
    classes = (key for key, value in vars(module).items() if isinstance(value, type) and base in value.__mro__[1:])
    raise TailraceError(
        f"the {what} {spec} cannot be imported: {getattr(module, '__file__', module_name)} has no {name!r} "
        f"(its {what}s: {', '.join(classes) or 'none'}).\nName the class as module:Class."
    )


def handlers_for(specs: Sequence[str]) -> Iterator[Handler]:
    """The whole chain. The counting comes before any user's filter, and heartbeats go after users have seen them."""
    wanted = [HandlerSpec.unpack(text) for text in specs]
    classes = [class_of(spec) for spec in wanted]
    rules: list[Rule] = []
    yield PrometheusHandler()
    for spec, cls in zip(wanted, classes, strict=True):
        try:
            handler = cls(**spec.options)
        except BaseException as error:
            given = f"the options {', '.join(spec.options)}" if spec.options else "no arguments"
            text = f"the handler {spec.use} raised {type(error).__name__} when it was made, with {given}."
            advice = " Every line below a [[handler]] is one of its options." if spec.options else ""
            raise blame(f"{text}{advice}\nFix it, and run again.", error) from None
        if isinstance(handler, Rule):
            for earlier in rules:
                earlier.later.append(handler)
            rules.append(handler)
        yield handler
    yield HeartbeatHandler()


def class_of(spec: HandlerSpec) -> type[Handler]:
    if spec.module:
        return load_class(spec.use, Handler)
    found: type[Handler] = pkgutil.resolve_name(f"{builtin.__name__}.{builtin.BUILT_IN[spec.use]}")
    return found
