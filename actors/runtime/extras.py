"""Heavy libraries are optional extras, which are imported only when they are used."""

import shlex
import sys

from tailrace.protocol.errors import TailraceError


def missing(extra: str, need: str) -> TailraceError:
    """Return the error for a missing extra. It names this interpreter, since plain `pip` may use another one."""
    command = shlex.join([sys.executable, "-m", "pip", "install", f"tailrace[{extra}]"])
    return TailraceError(f"{need}.", code="install.missing_extra", hint=f"Install it: {command}")
