"""Each command is a function of its `Arguments`, in the module of its name. A few small related ones share a module."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tailrace.actors.store.location import StateLocation, locate
from tailrace.protocol.errors import DEFAULT_STATE


class Arguments(NamedTuple):
    """What the user gave a command."""

    flags: Mapping[str, Any]
    """The command line as argparse returns it."""
    settings: Mapping[str, Any] = {}
    """The parsed settings from flags, variables and the settings file, if the command takes settings."""

    @property
    def state(self) -> str:
        """The value of `--state`."""
        return str(self.settings.get("state", DEFAULT_STATE))

    @property
    def location(self) -> StateLocation:
        """The place that `--state` names."""
        return locate(self.state)

    def require_location(self) -> StateLocation:
        """Return the place that `--state` names, which must exist."""
        (location := self.location).require()
        return location
