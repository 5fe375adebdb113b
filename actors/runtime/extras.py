"""Heavy libraries are extras, imported only when used."""

import shlex
import sys

from tailrace.protocol.errors import TailraceError


def missing(extra: str, need: str) -> TailraceError:
    """Names this interpreter, since a bare pip would miss the environment that bin/tailrace keeps."""
    command = shlex.join([sys.executable, "-m", "pip", "install", f"tailrace[{extra}]"])
    return TailraceError(f"{need}. Run: {command}")
