"""Runs the fuzzers in a process of their own, which a crash, a hang or a huge allocation ends."""

import argparse
import faulthandler
import logging
import os
import random
import resource
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import msgpack

from tailrace.protocol.binlog.transactions import _scan
from tailrace.protocol.errors import TailraceError
from tests.support import servers
from tests.support.fuzz import corpus, sanitizers
from tests.support.fuzz.targets import NAMES, Targets

HANG_SECONDS = 20
MAX_MEMORY = 512 << 20


def fuzz(options):
    """Each input depends only on the corpus and on its own name, so `--input` repeats it."""
    logging.disable()
    targets = Targets(msgpack.unpackb(options.corpus.read_bytes()), options.inside)
    if options.sanitize:  # AddressSanitizer reserves terabytes, and has a limit of its own.
        assert Path(_scan.__file__).is_relative_to(sanitizers.FOLDER), "the modules in use are not the sanitized ones"
    else:
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    faulthandler.enable()
    latest = os.open(options.inside / "latest", os.O_WRONLY | os.O_CREAT)
    faults = set()
    for target in [options.input.partition(":")[0]] if options.input else options.target or NAMES:
        outcomes = Counter()
        for name in (
            [options.input] if options.input else (f"{target}:{options.seed}:{n}" for n in range(options.count))
        ):
            os.pwrite(latest, name.ljust(80).encode(), 0)
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            try:
                getattr(targets, target)(random.Random(name))
                outcomes["read"] += 1
            except TailraceError:
                outcomes["refused"] += 1
            except Exception as error:
                outcomes["faults"] += 1
                place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
                if (kind := (type(error), place.filename, place.lineno)) not in faults:
                    faults.add(kind)
                    print(f"--input {name}", *traceback.format_exception(error, limit=-4), sep="\n", file=sys.stderr)
        print(
            f"{target}: {outcomes['read']} read, {outcomes['refused']} refused, {outcomes['faults']} faults", flush=True
        )
    os.ftruncate(latest, 0)
    return bool(faults)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.support.fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=20_000, help="inputs for each target")
    parser.add_argument("--target", action="append", choices=NAMES)
    parser.add_argument("--input", help="repeat the one input that a report names")
    parser.add_argument("--corpus", type=Path, default=Path("build/fuzz/corpus"), help="recorded if it is not there")
    parser.add_argument("--sanitize", action="store_true", help="under AddressSanitizer and UBSan")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        return fuzz(options)
    if not options.corpus.exists():
        options.corpus.parent.mkdir(parents=True, exist_ok=True)
        try:
            options.corpus.write_bytes(msgpack.packb(corpus.record()))
        finally:
            servers.stop_shared()
    env = os.environ | (sanitizers.build() if options.sanitize else {})
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(sanitizers.ROOT)]))
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([sys.executable, "-Pm", __package__, *sys.argv[1:], "--inside", folder], env=env)
        if (latest := Path(folder, "latest")).exists() and (name := latest.read_text().strip()):
            print(f"The process ended with {done.returncode} at --input {name}", file=sys.stderr)
    return bool(done.returncode)


if __name__ == "__main__":
    sys.exit(main())
