"""A brief run of each fuzzer. CONTRIBUTING.md has the commands for long ones."""

import re
import subprocess
import sys

import msgpack
import pytest

from tests.support.fuzz import corpus, sanitizers
from tests.support.fuzz.targets import NAMES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "corpus"
    path.write_bytes(msgpack.packb(corpus.record()))
    return path


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    "options", [("--count", "1500"), ("--count", "400", "--seed", "2", "--sanitize")], ids=["plain", "sanitized"]
)
def test_damaged_input_is_read_or_refused_with_no_crash_hang_or_huge_allocation(logs, options):
    command = [sys.executable, "-m", "tests.support.fuzz", "--corpus", logs, *options]
    done = subprocess.run(command, cwd=sanitizers.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = re.findall(r"(\w+): (\d+) read, (\d+) refused, 0 faults", done.stdout)
    assert [name for name, read, refused in outcomes if int(read) > 20 and int(refused) > 20] == list(NAMES)
