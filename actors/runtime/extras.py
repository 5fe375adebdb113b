"""Heavy libraries are optional extras, which are imported only when they are used."""

import shlex
import shutil
import sys
from importlib.util import find_spec

from tailrace.protocol.errors import TailraceError


def missing(extra: str, need: str) -> TailraceError:
    """Return the error for a missing extra.

    Its command names the extra's libraries, so it needs neither the clone nor the wheel that Tailrace came from.
    It also names this interpreter, since plain `pip` may use another one.
    """
    if libraries := _libraries(extra):
        hint = f"Install the {extra} extra: {shlex.join([*_installer(), *libraries])}"
    else:
        hint = f"In Tailrace's clone, run: {shlex.join([*_installer(), f'.[{extra}]'])}"
    return TailraceError(f"{need}.", code="install.missing_extra", hint=hint)


def _installer() -> list[str]:
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install"]
    if shutil.which("uv"):
        return ["uv", "pip", "install", "--python", sys.executable]
    return ["pip", "--python", sys.executable, "install"]


def _libraries(extra: str) -> list[str]:
    """Return the extra's requirements, or none if Tailrace runs from files that no installer put there."""
    from importlib.metadata import PackageNotFoundError, requires  # This import is slow.

    try:
        requirements = [line.partition(";") for line in requires("tailrace") or ()]
    except PackageNotFoundError:
        return []
    return [library.strip() for library, _, marker in requirements if marker.strip() == f'extra == "{extra}"']
