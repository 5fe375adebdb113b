"""The rules of CONTRIBUTING.md that a program can check."""

import ast
import re
from collections import Counter, defaultdict
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCES = {
    str(path.relative_to(ROOT)): path.read_text()
    for folder in ("actors", "protocol", "tailrace")
    for path in (ROOT / folder).rglob("*.p[yx]*")
    if path.suffix in (".py", ".pyi", ".pyx", ".pxi")
}
TREES = {name: ast.parse(text) for name, text in SOURCES.items() if name.endswith((".py", ".pyi"))}
NEEDS_CODE = ("TailraceError", "UsageError", "UserCodeError", "BinlogError")


def nodes(*kinds):
    return [(name, node) for name, tree in TREES.items() for node in ast.walk(tree) if isinstance(node, kinds)]


def test_no_two_public_classes_share_a_name():
    names = Counter(node.name for _, node in nodes(ast.ClassDef) if not node.name.startswith("_"))
    assert [name for name, count in names.items() if count > 1] == []


def test_modules_classes_and_imported_functions_have_a_docstring_that_ends_a_sentence():
    imported = defaultdict(set)
    for _, node in nodes(ast.ImportFrom):
        imported[node.module.removeprefix("tailrace.")].update(each.name for each in node.names)
    documented = [(name, tree) for name, tree in TREES.items() if name.endswith(".py")] + nodes(ast.ClassDef)
    for name, tree in TREES.items():
        module = re.sub(r"^tailrace\.|(\.__init__)?\.pyi?$", "", name.replace("/", "."))
        documented += [(name, f) for f in tree.body if isinstance(f, ast.FunctionDef) and f.name in imported[module]]
    lacking = [(name, node) for name, node in documented if not re.search(r"\.(\s|$)", ast.get_docstring(node) or "")]
    assert [(name, getattr(node, "name", "")) for name, node in lacking] == []


def test_every_error_has_a_code():
    calls = [(name, node) for name, node in nodes(ast.Call) if getattr(node.func, "id", "") in NEEDS_CODE]
    assert [(name, call.lineno) for name, call in calls if "code" not in [each.arg for each in call.keywords]] == []
