"""This module imports and constructs handlers."""

import importlib
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tailrace.actors.handlers import builtin
from tailrace.actors.handlers.builtin.base import BuiltinHandler, link
from tailrace.actors.handlers.handler import Handler, HeartbeatHandler, PrometheusHandler
from tailrace.actors.handlers.spec import HandlerSpec, module_not_found
from tailrace.actors.runtime.collector import restore_collection_at_exit
from tailrace.protocol.errors import TailraceError, UserCodeError

_T = TypeVar("_T")
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))


def user_code_error(text: str, error: BaseException, *, code: str = "", hint: str = "") -> UserCodeError:
    """Return the error for an exception in a user's code. `text` is saved, so it must not quote that exception."""
    # The traceback starts at the user's first frame.
    report = traceback.TracebackException.from_exception(error)
    while report.stack and report.stack[0].filename.startswith((_OUR_FOLDER, "<frozen importlib", *importlib.__path__)):
        del report.stack[0]
    return UserCodeError(text, "".join(report.format()), code=code, hint=hint)


def load_class(spec: str, base: type[_T]) -> type[_T]:
    """Import a user's class, looking in the current folder first, as `python -m` does."""
    what = base.__name__.lower()
    module_name, _, name = spec.rpartition(":")
    restore_collection_at_exit()
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise module_not_found(f"the {what} {spec} cannot be imported", module_name) from None
        frame = error if isinstance(error, SyntaxError) else traceback.extract_tb(error.__traceback__)[-1]
        text = f"the {what} {spec} cannot be imported: {type(error).__name__} in {frame.filename}, line {frame.lineno}."
        hint = f"Fix it, and run again. To see the traceback: {sys.executable} -c 'import {module_name}'"
        raise user_code_error(text, error, code="settings.import_failed", hint=hint) from None
    found = getattr(module, name, None)
    if isinstance(found, type) and issubclass(found, base):
        return found
    if found is not None:
        hint = f"Derive the class from tailrace.{base.__name__}."
        raise TailraceError(f"{spec} is not a {what}.", code="settings.invalid_class", hint=hint)
    classes = (key for key, value in vars(module).items() if isinstance(value, type) and base in value.__mro__[1:])
    text = f"the {what} {spec} cannot be imported: {getattr(module, '__file__', module_name)} has no {name!r}."
    hint = f"Name the class as module:Class. That module's {what}s are: {', '.join(classes) or 'none'}."
    raise TailraceError(text, code="settings.class_not_found", hint=hint)


def handlers_for(specs: Sequence[str]) -> Iterator[Handler]:
    """Yield the whole chain. Counting precedes users' filters, and heartbeats are dropped after users see them."""
    wanted = [HandlerSpec.unpack(text) for text in specs]
    classes = [class_of(spec) for spec in wanted]
    pairs = list(zip(wanted, classes, strict=True))
    # A worker stops at the first ordered handler, but its built-in handlers must know those after it too.
    builtins = {at: _construct(spec, cls) for at, (spec, cls) in enumerate(pairs) if issubclass(cls, BuiltinHandler)}
    link(list(builtins.values()))
    for at, builtin_handler in builtins.items():
        builtin_handler.later_specs = wanted[at + 1 :]
    yield PrometheusHandler()
    for at, (spec, cls) in enumerate(pairs):
        yield builtins[at] if at in builtins else _construct(spec, cls)
    yield HeartbeatHandler()


def _construct(spec: HandlerSpec, cls: type[_T]) -> _T:
    try:
        return cls(**spec.arguments)
    except BaseException as error:
        given = f"the options {', '.join(spec.arguments)}" if spec.arguments else "no arguments"
        text = f"the handler {spec.use} raised {type(error).__name__} when it was constructed with {given}."
        advice = " Every line below a [[handler]] is one of its options." if spec.options else ""
        raise user_code_error(text, error, code="handler.raised", hint=f"Fix it, and run again.{advice}") from None


def class_of(spec: HandlerSpec) -> type[Handler]:
    """Import the class that a spec names."""
    if spec.module:
        return load_class(spec.use, Handler)
    found: type[Handler] = pkgutil.resolve_name(f"{builtin.__name__}.{builtin.BUILT_IN[spec.use]}")
    return found
