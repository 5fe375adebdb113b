"""Readers for a destination's options. Their errors never quote a value, which may be secret."""

import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeVar
from urllib.parse import unquote

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.protocol import quantities
from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import FORMAT_OPTIONS, MESSAGE_OPTIONS, Format, format_for, listed, split_format

logger = logging.getLogger(__name__)

COMMIT_EVERY = "commit-every"
TLS_OPTIONS = ("ssl-ca", "ssl-cert", "ssl-key")

_T = TypeVar("_T")
_MAX_SECRET_BYTES = 4096


def invalid_option(key: str, problem: str, hint: str = "") -> UsageError:
    """Return the error for an option with this problem, such as "must be above zero"."""
    return UsageError(f"the destination's option {key} {problem}.", code="destination.invalid_option", hint=hint)


def reject_unknown(keys: Iterable[str], known: Collection[str], owner: str, *, quote: bool = True) -> None:
    """Raise if a key is not known. Pass `quote=False` where a key could be the rest of a secret that contains an &."""
    for key in keys:
        if key not in known:
            problem = f"no option {key!r}" if quote else "an unknown option"
            hint = f"It takes {listed(known)}." + ("" if quote else " In a value, write & as %26.")
            raise UsageError(f"{owner} has {problem}.", code="destination.unknown_option", hint=hint)


def option(options: Mapping[str, str], key: str, parse: Callable[[str], _T]) -> _T | None:
    """Return the parsed option, or None if it is absent. `parse` raises a ValueError such as "takes a number"."""
    try:
        return parse(options[key]) if key in options else None
    except ValueError as error:
        raise invalid_option(key, str(error)) from None


def choice(options: Mapping[str, str], key: str, *choices: str) -> str:
    """Return the option, which must be one of `choices`. The first is the default."""
    if (value := options.get(key, choices[0])) not in choices:
        raise invalid_option(key, f"takes {' or '.join(choices)}")
    return value


def commit_every(options: Mapping[str, str], default: float = 60.0) -> float:
    """Return the option `commit-every` in seconds, for `Capabilities.commit_every`."""
    seconds = option(options, COMMIT_EVERY, quantities.duration)
    return default if seconds is None else seconds


def label(text: str) -> str:
    """Check a name that becomes part of a cursor's name or of a key."""
    if not re.fullmatch(r"\w[\w.-]{0,199}", text):
        raise ValueError("takes up to 200 letters, digits, dots, dashes or underscores")
    return text


def secret_of(options: Mapping[str, str], key: str) -> bytes | None:
    """Return the option's value, or the contents of the file that `KEY-file` names, without a final newline."""
    path = options.get(f"{key}-file")
    if path is None:
        secret = os.fsencode(options[key]) if key in options else None
    elif key in options:
        raise invalid_option(key, f"is given together with {key}-file", "Remove one of them.")
    else:
        try:
            with open(os.path.expanduser(path), "rb") as file:
                secret = re.sub(rb"\r?\n\Z", b"", file.read(_MAX_SECRET_BYTES + 3))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", "it is not a path")
            raise invalid_option(f"{key}-file", f"names a file that cannot be read: {cause}") from None
    if secret is not None and not 0 < len(secret) <= _MAX_SECRET_BYTES:
        raise invalid_option(key, f"must have from 1 to {_MAX_SECRET_BYTES} bytes")
    return secret


def format_choice(options: Mapping[str, str], config: PipelineConfig) -> tuple[str, dict[str, str], dict[str, str]]:
    """Return the name of a destination's format, the format's options with those of `--format`, and all the others."""
    default, chosen = split_format(config.format)
    rest = dict(options)
    name = rest.pop("format", default).lower()
    if name != default:
        chosen = {}
    chosen |= {key: rest.pop(key) for key in FORMAT_OPTIONS.get(name, ()) if key in rest}
    return name, chosen, rest


def format_of(
    options: Mapping[str, str],
    config: PipelineConfig,
    ignored: Collection[str] | None = None,
    own: Collection[str] = (),
) -> tuple[Format, dict[str, str]]:
    """Return a destination's format, and the options that are not the format's. `--format` gives the defaults.

    `ignored` names the format options that have no effect on this destination. Its default suits one that takes lines.
    `own` names the destination's options that some format has too. They are the format's only if this one has them.
    """
    name, chosen, rest = format_choice(options, config)
    format = format_for(name, chosen)
    if format.is_binary and ignored is None:
        as_json = "&".join(f"{key}=json" for key in chosen if key in ("serializer", "key.serializer"))
        raise UsageError(
            "a file, standard output, a webhook or a sink of your own takes only JSON, not Avro or other bytes.",
            code="format.not_json",
            hint="Set the serializers in the URL of Kafka or Redis, and not in --format. "
            f"Or give this destination {as_json}.",
        )
    if ignored is None:
        format.check_lines()
    for owner, keys in FORMAT_OPTIONS.items():
        if misplaced := (rest.keys() & keys).difference(own):
            raise invalid_option(min(misplaced), f"belongs to the {owner} format, not {name}", f"Add format={owner}.")
    for key in sorted(options.keys() & (MESSAGE_OPTIONS if ignored is None else ignored)):
        logger.warning("%s has no effect on this kind of destination, only on one such as Kafka. Remove it.", key)
    return format, rest


def any_format_has(config: PipelineConfig, flag: str) -> bool:
    """Return whether `--format` or any destination's URL sets this option of a format to true."""
    pairs = (pair for text in (config.format, *config.to) for pair in re.split(r"[?&#]", text)[1:])
    return any(unquote(pair).lower() == f"{flag}=true" for pair in pairs)


def format_options(format: Format) -> tuple[str, ...]:
    """Return the options that every destination with this format takes."""
    return ("format", *FORMAT_OPTIONS[format.name])
