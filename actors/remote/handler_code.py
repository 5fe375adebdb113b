"""This module finds and hashes the handlers' code without running any of it."""

import ast
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from tailrace.protocol.errors import TailraceError

_INSTALLED = {"site-packages", "dist-packages"}


def _find(name: str) -> ModuleSpec | None:
    """Find a module as a worker would import it, without running its parent packages."""
    parent, _, last = name.rpartition(".")
    if parent:
        folders = (package := _find(parent)) and package.submodule_search_locations
        return PathFinder.find_spec(last, list(folders)) if folders else None
    here = PathFinder.find_spec(name, [os.getcwd()])
    with suppress(ImportError, ValueError):
        return here if here and here.origin else find_spec(name) or here
    return here


def _root(name: str) -> Path | None:
    """Return the folder on Python's path that holds this module or its top-level package."""
    spec = _find(name.partition(".")[0])
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).parent
    return Path(spec.origin).parent if spec and spec.origin and spec.has_location else None


def _imports(source: bytes, package: str) -> Iterator[str]:
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in node.names)


def digests(modules: Iterable[str]) -> dict[str, str]:
    """Hash each of these modules that exists, and each module that it imports from its own package or folder."""
    PathFinder.invalidate_caches()
    found: dict[str, str] = {}
    for module in modules:
        root, own = _root(module), module.partition(".")[0]
        waiting, seen = [module], {""}
        while root and waiting:
            name = waiting.pop()
            top, parent = name.partition(".")[0], name.rpartition(".")[0]
            if name in seen or top == "tailrace":
                continue
            seen.add(name)
            if top != own and (root.name in _INSTALLED or _root(name) != root):
                continue
            waiting.append(parent)
            if (spec := _find(name)) and spec.origin and spec.has_location:
                try:
                    source = spec.loader.get_data(spec.origin)  # type: ignore[union-attr]
                except OSError as error:
                    text = f"the handler's file {spec.origin} cannot be read: {error.strerror}."
                    raise TailraceError(text, code="handler.unreadable_file") from None
                found[name] = hashlib.sha256(source).hexdigest()
                waiting += _imports(source, name if spec.submodule_search_locations else parent)
    return found


def files(modules: Iterable[str]) -> dict[Path, Path]:
    """Return the files behind `digests` that are not installed, keyed by their path relative to Python's path."""
    found = {}
    for name in digests(modules):
        if (root := _root(name)) and root.name not in _INSTALLED and (spec := _find(name)) and spec.origin:
            found[Path(spec.origin).relative_to(root)] = Path(spec.origin)
    return found


def difference(cluster: Mapping[str, str], worker: Mapping[str, str]) -> str | None:
    """Describe the first difference between two results of `digests`, if there is any."""
    for name in sorted(cluster.keys() | worker.keys(), key=lambda name: (name not in cluster, name)):
        if name not in worker:
            return f"the module {name!r} is not in the worker's current folder or on its Python path"
        if cluster.get(name) != worker[name]:
            return f"the module {name!r} differs from the one that the cluster started with"
    return None
