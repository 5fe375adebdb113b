"""The `handler` setting: names, and the tables of `tailrace.toml` that give a handler options."""

import difflib
import inspect
import re
from collections.abc import Mapping
from typing import Any

from tailrace.actors.handlers.builtin import BUILT_IN
from tailrace.actors.handlers.spec import HandlerSpec

_DEEPEST = 32


def handler(value: Any) -> str:
    """One entry, as a plan carries it. No message repeats an option's value, which may be a secret."""
    written = dict(value) if isinstance(value, dict) else {"use": value}
    use = written.pop("use", None)
    if not isinstance(use, str):
        raise ValueError('needs a name for each handler: a line such as use = "mask" under each [[handler]]')
    options = {key.replace("-", "_"): each for key, each in written.items()}
    if len(options) < len(written):
        raise ValueError(f"gives {use!r} an option twice, with a dash and with an underscore. Leave one out")
    _check_depth(options, _DEEPEST)
    spec = HandlerSpec(_name(use.strip()), options)
    try:
        return (spec if spec.module else _checked(spec)).pack()
    except ValueError as error:
        raise ValueError(f"is wrong: {spec.use} {error}") from None


def _name(use: str) -> str:
    if (name := re.sub("[_ ]", "-", use.lower())) in BUILT_IN:
        return name
    if re.fullmatch(r"[^\s:/.][^\s:/]*:\w+", use) and not use.partition(":")[0].endswith(".py"):
        return use
    raise ValueError(
        f"names {use!r}, which is not MODULE:CLASS (for Mask in mask.py, write mask:Mask) "
        f"or one of: {', '.join(BUILT_IN)}"
    )


def _check_depth(value: object, room: int) -> None:
    if not room:
        raise ValueError(f"has options that are nested over {_DEEPEST} deep")
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _check_depth(each, room - 1)


def _checked(spec: HandlerSpec) -> HandlerSpec:
    """A built-in handler is made once here, so that a wrong option is a usage error."""
    from tailrace.actors.handlers.loading import class_of

    cls: Any = class_of(spec)
    known = dict(inspect.signature(cls).parameters)
    public = [name for name in (*known, *cls.outside_options) if not name.startswith("_")]
    for name in spec.options:
        if name not in public:
            raise ValueError(
                f"has no option {_spelled(name)!r}. {_advice(_spelled(name), list(map(_spelled, public)))}"
            )
    options: Mapping[str, Any] = cls.resolved(spec.options)
    if missing := [name for name, each in known.items() if each.default is each.empty and name not in options]:
        raise ValueError(f"needs {' and '.join(missing)}, under its [[handler]] in tailrace.toml")
    cls(**options)
    return spec._replace(options=options)


def _spelled(name: str) -> str:
    return name.replace("_", "-")


def _advice(name: str, known: list[str]) -> str:
    from tailrace.settings.table import SETTINGS

    if name in SETTINGS:
        return "That setting must stand above the first [[handler]]"
    close = difflib.get_close_matches(name.lower(), known, 1) if name != "key" else None
    return f"Did you mean {close[0]}" if close else f"It takes: {', '.join(known)}"
