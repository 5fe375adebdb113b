"""Each command is a function of its `Arguments`, in the module of its name. A few small related ones share a module."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self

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
    owns_process: bool = False
    """The process exists only for this command."""

    @property
    def state(self) -> str:
        """The value of `--state`, with any `--name`. It may hold a password, so messages use `location.name`."""
        return state_with_name(self.settings.get("state", DEFAULT_STATE), self.settings.get("name", ""))

    @property
    def location(self) -> "StateLocation":
        """The place that `--state` names."""
        from tailrace.actors.store.location import locate  # This import is slow.

        return locate(self.state)

    def with_stream_name(self) -> Self:
        """Take the `--name` of the stream in the state, or raise if another is given.

        A state that cannot be read is left to the command.
        """
        from tailrace.actors.store import admin
        from tailrace.actors.store.opening import check_name
        from tailrace.actors.store.shared.url import DEFAULT_NAME

        metadata = None
        with suppress(TailraceError):
            metadata = admin.read_metadata(self.state) if self.location.exists() else None
        if not (metadata and metadata.position):
            return self
        if "name" in self.settings:
            check_name(self.state, self.settings["name"], metadata)
        elif name := metadata.origin.get("name"):
            # The name must not select another stream of a state database.
            state = state_with_name(self.state, DEFAULT_NAME)
            return self._replace(settings={**self.settings, "name": name, "state": state})
        return self

    def require_location(self) -> "StateLocation":
        """Return the place that `--state` names, which must exist."""
        (location := self.location).require()
        return location
