"""Each command is a function of its `Arguments`, in the module of its name. A few small related ones share a module."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from tailrace.protocol.errors import DEFAULT_STATE, TailraceError
from tailrace.protocol.state_option import state_with_name

if TYPE_CHECKING:
    from tailrace.actors.store.location import StateLocation


class Arguments(NamedTuple):
    """What the user gave a command."""

    flags: Mapping[str, Any]
    """The command line as argparse returns it."""
    settings: Mapping[str, Any] = {}
    """The parsed settings from flags, variables and the settings file, if the command takes settings."""

    @property
    def state(self) -> str:
        """The value of `--state`, with any `--name`. It may hold a password, so messages use `location.name`."""
        return state_with_name(self.settings.get("state", DEFAULT_STATE), self.settings.get("name", ""))

    @property
    def location(self) -> "StateLocation":
        """The place that `--state` names."""
        from tailrace.actors.store.location import locate  # This import is slow.

        return locate(self.state)

    def check_name(self) -> None:
        """Raise if the state holds a stream of another `--name`. An unreadable state is left to the command."""
        from tailrace.actors.store import admin
        from tailrace.actors.store.opening import check_name

        metadata = None
        with suppress(TailraceError):
            metadata = admin.read_metadata(self.state) if self.location.exists() else None
        if metadata and metadata.position:
            check_name(self.state, self.settings["name"], metadata)

    def require_location(self) -> "StateLocation":
        """Return the place that `--state` names, which must exist."""
        (location := self.location).require()
        return location
