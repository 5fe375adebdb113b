"""This module reads the small text files that hold settings and secrets."""

import codecs

from tailrace.protocol.errors import UsageError

_MAX_FILE_BYTES = 1 << 20


def read_text(path: str, what: str) -> str:
    """Read a small text file in UTF-8 or UTF-16. `what` names the file in errors."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        # A URL in place of a path may hold a password.
        problem = "must be a path, not a URL" if "://" in path else f"{path} cannot be read: {error.strerror}"
        raise UsageError(f"{what} {problem}.", code="settings.unreadable_file") from None
    if len(data) > _MAX_FILE_BYTES:
        message, hint = f"{what} {path} is larger than the limit of 1 MB.", "Check that it is the right file."
        raise UsageError(message, code="settings.invalid_file", hint=hint)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16", "replace") if wide else data.decode("utf-8-sig", "surrogateescape")
