"""Asks a release for its commands, flags and options. It lists them in its help, and when it refuses an unknown one."""

import re

from tests.support import ports

_UNKNOWN = "zzzz"


def _listed(error):
    """The names at the end of a message such as `... It takes format, rotate.`"""
    names = re.split(r"(?:takes|one of:|options|MODULE:CLASS, or):? ", error.strip())[-1].removesuffix(".")
    return sorted(set(names.split(", ")) - {"none", "librdkafka's settings"})


def flags(tailrace, *command):
    return sorted(re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", tailrace(*command, "--help").stdout))


def record(tailrace, source):
    def listed(*arguments):
        return _listed(tailrace.error("run", source, "--until-end", *arguments, status=2))

    def options_of_handler(name):
        tailrace.write("handler.toml", f'handler = [{{use = "{name}", {_UNKNOWN} = 1}}]')
        return listed("--config", "handler.toml")

    def options_of_destination(scheme):
        place = {"file": "out", "sqlite": "///out"}.get(scheme, f"//user:password@{nowhere}/0")
        return listed("--to", f"{scheme}:{place}{'#' if scheme.startswith('http') else '?'}{_UNKNOWN}=1")

    nowhere = f"127.0.0.1:{ports.reserve()}"
    commands = {name: flags(tailrace, name) for name in re.findall(r"(?m)^    (\w+)", tailrace("--help").stdout)}
    schemes = ["file", *(each.removesuffix("://") for each in listed("--to", f"{_UNKNOWN}://"))]
    return {
        "commands": commands,
        "settings": sorted({flag[2:] for flag in commands["run"]} - {"help", "config"} | {"source", "password"}),
        "source options": _listed(tailrace.error("run", f"{source}?{_UNKNOWN}=1", status=2)),
        "destinations": {scheme: options_of_destination(scheme) for scheme in schemes},
        "formats": {name: listed("--format", f"{name}?{_UNKNOWN}=1") for name in listed("--format", _UNKNOWN)},
        "handlers": {name: options_of_handler(name) for name in listed("--handler", _UNKNOWN)},
    }
