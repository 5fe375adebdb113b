"""These are the failures that a user can act on. Any other exception is a bug in Tailrace."""

import copy
import shlex
from typing import Self

from tailrace.protocol.state_option import shown_state

DEFAULT_STATE = ".tailrace"
_state_folder = DEFAULT_STATE


class TailraceError(Exception):
    """A failure that is reported without a traceback. It never contains a password or a row's values.

    `message` says what failed, `hint` says what to do, and `code` names the kind of failure, such as
    `source.binlog_purged`. Programs should test `code`, because the wording of the other two may change.
    """

    code = "error"
    hint = ""

    def __init__(self, *args: object, code: str = "", hint: str = "") -> None:
        super().__init__(*args)
        self.code, self.hint = code or self.code, hint or self.hint

    @property
    def message(self) -> str:
        """The message says what failed, without the hint."""
        return super().__str__()

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message

    def with_context(self, prefix: str = "", *, hint: str = "") -> Self:
        """Return a copy that has `prefix` before its message, and `hint` as a last line of its hint."""
        error = copy.copy(self)
        error.args, error.hint = (prefix + self.message,), "\n".join(filter(None, (self.hint, hint)))
        return error

    def __copy__(self) -> Self:
        error = type(self).__new__(type(self), *self.args)
        vars(error).update(vars(self))
        return error


class UsageError(TailraceError):
    """The command line or the settings are wrong. The exit status is 2."""


class MalformedError(TailraceError):
    """Bytes from a peer or from disk do not follow their format."""

    code = "data.malformed"


class UserCodeError(TailraceError):
    """A user's handler or sink raised. Its traceback is logged but never saved, since it may quote row values."""

    def __init__(self, message: str, traceback: str, *, code: str = "", hint: str = "") -> None:
        super().__init__(message, code=code, hint=hint)
        self.traceback = traceback


def state_went_back(state: str, evidence: str) -> TailraceError:
    """Return the error for a state database that has lost commits. `state` must hold no password."""
    hint = (
        "It was probably restored from a backup, or has failed over to a replica that was behind. If you can, bring "
        "back its latest data. Otherwise stop every run, and start one with --recover, which rebuilds the state from "
        "the destinations' checkpoints."
    )
    message = f"the state database {state} went back in time: {evidence}."
    return TailraceError(message, code="state.went_back", hint=hint)


def set_state_folder(name: str) -> None:
    """Name the state folder or database that this process works on, so that the commands in its hints refer to it."""
    global _state_folder
    _state_folder = name


def command(line: str, state: str = "") -> str:
    """Return a `tailrace` command for a hint, such as `command("seek now")`, with `--state` if it needs that."""
    name, *rest = line.split(" ", 1)
    folder = shown_state(state or _state_folder)
    path = f"./{folder}" if folder.startswith("-") else folder  # or it would be taken for a flag
    return " ".join(["tailrace", name, *(() if folder == DEFAULT_STATE else ("--state", shlex.quote(path))), *rest])
