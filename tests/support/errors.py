"""Asserting on an error's code, which stays the same when its wording changes."""

from contextlib import contextmanager

import pytest

from tailrace import TailraceError


@contextmanager
def raises(code, *names, kind=TailraceError):
    """Expects an error with this code, whose message or hint mentions each of `names`: a table, a flag, a value."""
    with pytest.raises(kind) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    for name in names:
        assert name in str(caught.value)
