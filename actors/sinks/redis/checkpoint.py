"""The codec of the checkpoint in Redis, which is `STREAM SEQ TIME WRITER`, and of the resume token, `SEQ TIME`.

SEQ is the last batch that had a message. TIME, when the store took that batch, serves as its digest. The first release
stored no writer in the checkpoint, and no time in the resume token.
"""

import re

from tailrace.protocol.state.checkpoint import Checkpoint, ResumeState


def encode(checkpoint: Checkpoint) -> bytes:
    """Return the value for the checkpoint's key."""
    return f"{checkpoint.stream} {encode_token(checkpoint).decode()} {checkpoint.writer}".encode()


def decode(value: bytes) -> Checkpoint | None:
    """Decode the key's value. A value of any other form counts as another stream's checkpoint."""
    if found := re.fullmatch(r"(\w+) ([0-9]+) ([0-9]+)(?: (\w+))?", value.decode(errors="replace")):
        return Checkpoint(found[1], int(found[2]), digest=int(found[3]), writer=found[4])
    return Checkpoint("", 0, digest=0) if value else None


def encode_token(checkpoint: Checkpoint) -> bytes:
    """Return the resume token to save with the store's cursor."""
    return b"%d %d" % (checkpoint.seq, checkpoint.digest or 0)


def decode_token(state: ResumeState) -> Checkpoint | None:
    """Return the checkpoint of the last acknowledgement."""
    seq, _, time = (state.resume_token or b"").partition(b" ")
    return Checkpoint(state.stream, int(seq), digest=int(time) if time else None) if seq else None
