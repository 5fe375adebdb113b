"""Checks the values of a format's options."""

from collections.abc import Mapping

from tailrace.protocol.errors import UsageError


def invalid_value(name: str, value: str, hint: str) -> UsageError:
    """Return the error for an option whose value cannot be used."""
    return UsageError(f"the format's option {name} cannot be {value!r}.", code="format.invalid_option", hint=hint)


def choice(options: Mapping[str, str], name: str, *choices: str) -> str:
    """Return an option's value in lower case, which must be one of `choices`. The first is the default."""
    if (value := options.get(name, choices[0]).lower()) not in choices:
        raise invalid_value(name, options[name], f"Use {' or '.join(choices)}.")
    return value


def flag(options: Mapping[str, str], name: str, default: bool) -> bool:
    """Return the value of an option that is `true` or `false`."""
    return choice(options, name, "true", "false") == "true" if name in options else default
