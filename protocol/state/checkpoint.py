"""The checkpoint that a destination keeps in itself, and the rule that decides where the destination resumes.

A destination commits its checkpoint together with its changes, and the store's cursor is acknowledged afterwards. So
after a crash the checkpoint may be ahead of the cursor, but it is never behind the cursor or ahead of the store.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Self

from tailrace.protocol.position import Position


class Checkpoint(NamedTuple):
    """A destination's own record of what it has. Each destination has a codec for the fields that it stores."""

    stream: str
    seq: int
    """The last batch that the destination has in full."""
    records: int = 0
    """How many records of the next batch it also has."""
    digest: int | None = None
    """Identifies batch `last`, since a restored store reuses numbers. It is None until a batch is written."""
    position: Position | None = None
    """The source position, with its row ordinal, up to which the destination has every change."""
    writer: str | None = None
    """The id of the process that opened the destination last. Any other writer is fenced."""
    generation: int = 0
    """That writer's `ResumeState.generation`. A writer of the same stream with a lower one is fenced."""
    recovery: str = ""
    """What `--recover` needs besides the position, as opaque text. A destination stores it unchanged."""
    format_state: str = ""
    """The format's `state` after batch `seq`, in a destination that takes messages."""

    @classmethod
    def of(cls, fields: Sequence[Any]) -> Self:
        """Rebuild a checkpoint from its fields, as JSON or msgpack returns them."""
        checkpoint = cls(*fields)
        return checkpoint._replace(position=checkpoint.position and Position(*checkpoint.position))

    @property
    def identity(self) -> tuple[str, int, int, int | None]:
        """The fields that tell which changes the destination has."""
        return self.stream, self.seq, self.records, self.digest

    @property
    def last(self) -> int:
        """The last batch of which the destination has any part."""
        return self.seq + bool(self.records)

    @property
    def resume_token(self) -> bytes:
        """The resume token to save with the store's cursor. `ResumeState.acknowledged` decodes it."""
        return b"%d" % (self.digest or 0)


class ResumeState(NamedTuple):
    """What the store knows about a destination when its sink opens."""

    stream: str
    seq: int
    """The last batch that the destination acknowledged."""
    resume_token: bytes | None
    """The token that `flush()` returned for that batch. It is None for a new cursor, and after `cursors add`."""
    end: int = 0
    """The last batch that the store is known to have had."""
    generation: int = 0
    """The stream's `StoreMetadata.generation`."""
    recovered: tuple[str, int, int, int | None] | None = None
    """The `identity` of the checkpoint from which `--recover` made this cursor, until the cursor has passed it."""

    def adopts(self, found: Checkpoint | None) -> bool:
        """Return whether this stream was rebuilt to continue from `found`, which an open may already have renamed."""
        if not (found and self.recovered) or self.resume_token is not None:
            return False
        return found.identity in (self.recovered, (self.stream, self.seq, 0, self.recovered[3]))

    def acknowledged(self) -> Checkpoint | None:
        """Return the checkpoint of the last acknowledgement, from the token that a `Checkpoint` made."""
        return None if self.resume_token is None else Checkpoint(self.stream, self.seq, digest=int(self.bare_token))

    @property
    def bare_token(self) -> bytes:
        """The resume token without what `with_note` added."""
        return (self.resume_token or b"").partition(b"\n")[0]

    @property
    def note(self) -> bytes:
        """What `with_note` added to the resume token."""
        return (self.resume_token or b"").partition(b"\n")[2]


def with_note(token: bytes, note: bytes) -> bytes:
    """Add to a token of one line something that the sink wants to remember, and that does not decide how it resumes."""
    return token + b"\n" + note if note else token


class ResumeAction(Enum):
    """How a destination resumes."""

    CONTINUE = auto()
    """The checkpoint matches the cursor."""
    SKIP_AHEAD = auto()
    """The checkpoint is ahead of the cursor. Batch `last` must be read again, and must have the checkpoint's digest."""
    START_NEW = auto()
    """The destination gets a new checkpoint at the cursor."""
    ADOPT = auto()
    """The stream was rebuilt from this checkpoint, which keeps its position and gets the cursor's stream and batch."""


class RefusalReason(Enum):
    """Why a destination must not be written. In the error, the value follows the destination's name."""

    AHEAD = "has changes that this state folder did not deliver"
    BEHIND = "has lost changes that were delivered to it"
    MISSING = "is gone, or has lost its checkpoint"
    FOREIGN = "holds data that this stream did not write"
    TAKEN_OVER = "was taken over by another stream"
    FENCED = "is being written by another run"


def decide_resume(
    found: Checkpoint | None,
    state: ResumeState,
    acknowledged: Checkpoint | None,
    *,
    writer: str | None = None,
    takeover: bool = False,
) -> ResumeAction | RefusalReason:
    """Decide how a destination that holds the checkpoint `found` resumes, or why it must not.

    `acknowledged` is the decoded resume token, whose digest is compared only if it has one. `writer` is this process's
    id if it has already written to the destination. `takeover` lets a new cursor replace another stream's checkpoint.
    """
    if found is None:
        return RefusalReason.MISSING if acknowledged else ResumeAction.START_NEW
    is_own = found.stream == state.stream
    if is_own and found.generation > state.generation:
        return RefusalReason.FENCED
    # A restore also brings back an older writer's id, so this comes before the test for fencing.
    if is_own and acknowledged and found.seq < acknowledged.seq:
        return RefusalReason.BEHIND
    if writer is not None and found.writer != writer:
        return RefusalReason.FENCED
    if state.adopts(found):
        return ResumeAction.ADOPT
    if not is_own:
        if acknowledged:
            return RefusalReason.TAKEN_OVER
        return ResumeAction.START_NEW if takeover or found.digest is None else RefusalReason.FOREIGN
    if found.last > state.end:
        return RefusalReason.AHEAD
    if found.last > state.seq:
        return ResumeAction.SKIP_AHEAD
    if acknowledged:
        matches = found.seq == acknowledged.seq and acknowledged.digest in (None, found.digest or 0)
        return ResumeAction.CONTINUE if matches else RefusalReason.AHEAD
    return ResumeAction.CONTINUE if found.seq == state.seq else ResumeAction.START_NEW
