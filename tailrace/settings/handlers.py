"""The `handler` setting takes names, or tables in `tailrace.toml` that give a handler options."""

import difflib
import inspect
import re
from collections.abc import Sequence
from typing import Any

from tailrace.actors.handlers.builtin import BUILT_IN
from tailrace.actors.handlers.builtin.options import words
from tailrace.actors.handlers.spec import CHANGES_ONLY, HandlerSpec
from tailrace.protocol.errors import UsageError
from tailrace.settings.values import parse_value, text

_MAX_DEPTH = 32


def handler(value: Any) -> str:
    """Parse one handler into its packed `HandlerSpec`. No error repeats an option's value, which may be a secret."""
    written = dict(value) if isinstance(value, dict) else {"use": value}
    use = written.pop("use", None)
    if not isinstance(use, str):
        raise _invalid("has a handler without a name.", 'Add a line such as use = "mask" under each [[handler]].')
    options = {key.replace("-", "_"): each for key, each in written.items()}
    if len(options) < len(written):
        raise _invalid(f"gives {use!r} an option twice, with a dash and with an underscore.", "Remove one of them.")
    _check_depth(options, _MAX_DEPTH)
    spec = HandlerSpec(_name(text(use).strip()), options)
    return str(parse_value(_pack, spec, f"is wrong: {spec.use}", "handler.invalid_option"))


def with_stream_name(specs: Sequence[str], name: str) -> list[str]:
    """Return the packed specs, in which each `merge` has the stream's name for its shards."""
    named = ((each, HandlerSpec.unpack(each)) for each in specs)
    return [
        spec._replace(options={**spec.options, "_stream": name}).pack() if spec.use == "merge" else packed
        for packed, spec in named
    ]


def _name(use: str) -> str:
    if (name := re.sub("[_ ]", "-", use.lower())) in BUILT_IN:
        return name
    if re.fullmatch(r"[^\s:/.][^\s:/]*:\w+", use) and not use.partition(":")[0].endswith(".py"):
        return use
    hint = f"For Mask in mask.py, write mask:Mask. The built-in handlers are {', '.join(BUILT_IN)}."
    raise UsageError(f"names {use!r}, which is not MODULE:CLASS or built in.", code="handler.unknown", hint=hint)


def _check_depth(value: object, levels_left: int) -> None:
    if not levels_left:
        raise _invalid(f"has options that are nested more than {_MAX_DEPTH} levels deep.")
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _check_depth(each, levels_left - 1)


def _pack(spec: HandlerSpec) -> str:
    """Pack the spec. A built-in handler is created once first, so that a wrong option is a usage error."""
    if spec.module:
        if spec.options.get(CHANGES_ONLY, []) != []:
            names = words("changes-only", spec.options[CHANGES_ONLY])
            if any(set(name) & set(".*?") for name in names):
                hint = 'A name applies to every table. For example, write changes-only = ["email"].'
                raise ValueError("takes only plain column names for changes-only", hint)
            spec = spec._replace(options={**spec.options, CHANGES_ONLY: names})
        return spec.pack()
    from tailrace.actors.handlers.loading import class_of

    cls: Any = class_of(spec)
    known = dict(inspect.signature(cls).parameters)
    public = [name.replace("_", "-") for name in (*known, *cls.external_options) if not name.startswith("_")]
    for name in (option.replace("_", "-") for option in spec.options):
        if name not in public:
            raise ValueError(f"has no option {name!r}", _option_hint(name, public))
    options = cls.resolved(spec.options)
    if missing := [name for name, each in known.items() if each.default is each.empty and name not in options]:
        raise ValueError(f"needs {' and '.join(missing)}", "Add that under its [[handler]] in tailrace.toml.")
    cls(**options)
    return spec._replace(options=options).pack()


def _invalid(problem: str, hint: str = "") -> UsageError:
    return UsageError(problem, code="handler.invalid_option", hint=hint)


def _option_hint(name: str, known: list[str]) -> str:
    from tailrace.settings.table import SETTINGS

    if name in SETTINGS:
        return "Move that setting above the first [[handler]]."
    close = difflib.get_close_matches(name.lower(), known, 1) if name != "key" else None
    return f"Did you mean {close[0]}?" if close else f"It takes: {', '.join(known)}."
