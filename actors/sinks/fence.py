"""Applies the resume rule for one sink, and words its refusals."""

import os
from collections.abc import Callable

from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.checkpoint import Checkpoint, RefusalReason, ResumeAction, ResumeState, decide_resume
from tailrace.protocol.state.recovery import is_exact

_OWN_FOLDER = (
    "If the state was restored from a backup, add --recover to resume from the destinations' checkpoints.\n"
    "If the state folder is a copy, use the one that wrote to the destination last."
)
_RESTORE = "It was probably restored, emptied or replaced. If you can, restore its latest data, and run again."
_RESUME = f"{_RESTORE}\nIf it was restored from a backup, add --recover to resume from the checkpoint that it has."
_OTHER_FOLDER = "If an earlier run wrote to it, name that run's state folder with --state."
_UNKNOWN_CHANGES = "has changes that the store does not have"
_RECOVER = "If the state of the stream that wrote to it is lost, add --recover to resume from its checkpoint."
_REFUSALS = {
    RefusalReason.AHEAD: ("destination.ahead", _OWN_FOLDER),
    RefusalReason.BEHIND: ("destination.behind", _RESUME),
    RefusalReason.MISSING: ("destination.behind", _RESTORE),
    RefusalReason.FOREIGN: ("destination.foreign", f"{_RECOVER}\n{_OTHER_FOLDER}"),
    RefusalReason.TAKEN_OVER: ("destination.foreign", _OTHER_FOLDER),
    RefusalReason.FENCED: ("destination.fenced", "Let only one run write to it."),
}
"""The code and the first hint for each reason."""


class WriterFence:
    """One process's right to write to a destination that keeps a checkpoint. The sink keeps it as `Destination.fence`.

    The writer that opened last owns the destination. In `open`, call `resume`, store the checkpoint that it returns,
    and set `is_acquired`. Make each later commit depend on the stored writer, and pass each batch to `verify`.
    """

    resumes_after: int
    """The batch after which the store must resume. A batch that has to be verified is read again."""

    def __init__(self, name: str, hint_for: Callable[[RefusalReason], str], *, takeover: bool = False) -> None:
        """`hint_for` returns the destination's own way to go on after a refusal, which follows the shared hint."""
        self._name = name
        self._hint_for = hint_for
        self._takeover = takeover
        self._unverified: Checkpoint | None = None
        self.writer = os.urandom(16).hex()
        self.is_acquired = False
        """Whether this writer's id was ever stored. If so, it never takes the destination back."""
        self.later_writes = ""
        """After a refusal, what the destination has of this stream that the store does not know, if that is why."""

    def resume(
        self, found: Checkpoint | None, state: ResumeState, acknowledged: Checkpoint | None, detail: str = ""
    ) -> Checkpoint:
        """Return the checkpoint to resume from, with this writer's id, or raise. See `decide_resume`."""
        writer = self.writer if self.is_acquired else None
        decision = decide_resume(found, state, acknowledged, writer=writer, takeover=self._takeover)
        if isinstance(decision, RefusalReason):
            if found and found.stream == state.stream and found.generation > state.generation:
                self.later_writes = f"was written under generation {found.generation}, and this is {state.generation}"
            elif decision is RefusalReason.AHEAD:
                self.later_writes = _UNKNOWN_CHANGES
            raise self.refusal(decision, f"it is at {found.position}" if found and found.position else detail)
        if found is None or decision is ResumeAction.START_NEW:
            found = Checkpoint(state.stream, state.seq)
        if decision is ResumeAction.ADOPT:
            recovery = found.recovery if is_exact(found) else ""
            found = found._replace(stream=state.stream, seq=state.seq, records=0, recovery=recovery)
        self._unverified = found if decision is ResumeAction.SKIP_AHEAD else None
        self.resumes_after = found.last - 1 if self._unverified else state.seq
        return found._replace(writer=self.writer, generation=state.generation)

    def check_unused(self, found: Checkpoint | None) -> None:
        """Raise if a stream that has no store yet could not start at this destination."""
        self.resume(found, ResumeState(os.urandom(16).hex(), 0, None), None)

    @property
    def is_verified(self) -> bool:
        """Whether the destination's last batch is known to be this store's batch of that number."""
        return self._unverified is None

    def verify(self, seq: int, digest: int) -> bool:
        """Return True if the destination already has this batch, or `records` of it. Raise if it has another."""
        if self._unverified is None:
            return False
        if (seq, digest) != (self._unverified.last, self._unverified.digest):
            self.later_writes = _UNKNOWN_CHANGES
            raise self.refusal(RefusalReason.AHEAD)
        self._unverified = None
        return True

    def refusal(self, reason: RefusalReason, detail: str = "") -> TailraceError:
        """Return the error for `reason`. `detail` says what was found."""
        code, hint = _REFUSALS[reason]
        message = f"{self._name} {reason.value}{f' ({detail})' if detail else ''}. Nothing more is written to it."
        return TailraceError(message, code=code, hint=f"{hint}\n{self._hint_for(reason)}".strip())
