"""Builds each .pyx file under protocol/, several at once. pyproject.toml and setup.cfg describe the package."""

import os
import threading
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

_COMPILER_ARGS = ["-std=c++17", "-O2", "-g0"]
_MAX_COMPILERS = 4
_PXD_ROOT = Path("build/pxd")
_cython_lock = threading.Lock()


class ParallelBuild(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or min(os.cpu_count() or 1, _MAX_COMPILERS)

    def run(self) -> None:
        # Cython finds a .pxd file by its dotted name, and knows nothing of `package_dir` in setup.cfg.
        link = _PXD_ROOT / "tailrace/protocol"
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to("../../../protocol", target_is_directory=True)
        super().run()

    def build_extension(self, ext: Extension) -> None:
        with _cython_lock:  # Cython keeps its state in globals.
            ext.sources = cythonize(ext, include_path=[str(_PXD_ROOT)])[0].sources
        super().build_extension(ext)


def extension(source: Path) -> Extension:
    name = ".".join(("tailrace", *source.with_suffix("").parts))
    return Extension(name, [str(source)], language="c++", extra_compile_args=_COMPILER_ARGS)


setup(cmdclass={"build_ext": ParallelBuild}, ext_modules=list(map(extension, sorted(Path("protocol").rglob("*.pyx")))))
