"""What each release stored and offered, recorded from its own code, and the tests that hold later code to it.

Nothing here imports an internal module of Tailrace. A folder such as `0.1.0` is one release, made by `record.py`.
"""

from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.release.destinations", "tests.release.tour")

HOME = Path(__file__).parent
RELEASES = sorted(path.parent for path in HOME.glob("*/surface.json"))
