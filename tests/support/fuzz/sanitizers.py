"""A copy of the package, in `build/fuzz`, whose compiled modules are built with AddressSanitizer and UBSan."""

import os
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[3]
FOLDER = ROOT / "build/fuzz"
_FLAGS = ["-std=c++17", "-O0", "-g1", "-shared", "-fPIC", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def build():
    """Build the copy, and return the environment variables under which Python uses it. This needs GCC."""
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    package = FOLDER / "sanitized/tailrace"
    shutil.rmtree(package, ignore_errors=True)
    for name, place in (("tailrace", package), ("actors", package / "actors"), ("protocol", package / "protocol")):
        shutil.copytree(ROOT / name, place, ignore=shutil.ignore_patterns("*.so", "*.cpp", "__pycache__"))
    for source in (path.relative_to(ROOT) for path in (ROOT / "protocol").rglob("*.pyx")):
        code = ROOT / source.with_suffix(".cpp")  # as the editable install left it
        built = FOLDER / ".".join(source.with_suffix(sysconfig.get_config_var("EXT_SUFFIX")).parts)
        if not built.exists() or built.stat().st_mtime < max(path.stat().st_mtime for path in (code, Path(__file__))):
            subprocess.run([*compiler, *_FLAGS, "-I", sysconfig.get_path("include"), code, "-o", built], check=True)
        shutil.copy(built, package / source.with_suffix(".so"))
    # Python is not linked with either, and the first must see the second's `throw`.
    libraries = [[*compiler, f"-print-file-name={name}"] for name in ("libasan.so", "libstdc++.so")]
    return {
        "PYTHONPATH": str(package.parent),
        "LD_PRELOAD": " ".join(subprocess.check_output(command, text=True).strip() for command in libraries),
        "PYTHONMALLOC": "malloc",  # Python's own pools would hide a read past the end of a small object.
        "ASAN_OPTIONS": "detect_leaks=0:max_allocation_size_mb=256:quarantine_size_mb=32:malloc_context_size=0",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
