import sys

import pytest

from tailrace.actors.handlers.loading import handlers_for
from tests.support.errors import raises

MODULE = """
from tailrace import Handler

class A(Handler): pass
class B(Handler): pass
class Plain: pass
class Needy(Handler):
    def __init__(self, argument): pass
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "their_handlers.py").write_text(MODULE)
    (tmp_path / "their_typo.py").write_text("def (")
    (tmp_path / "their_import.py").write_text("import their_missing_library")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("their_handlers", None)


def test_the_prometheus_handler_runs_first_and_the_users_follow_in_the_configured_order():
    chain = [type(handler).__name__ for handler in handlers_for(["their_handlers:B", "their_handlers:A"])]
    assert chain == ["PrometheusHandler", "B", "A", "HeartbeatHandler"]


@pytest.mark.parametrize(
    ("spec", "code", "names"),
    [
        ("their_nothing:A", "settings.module_not_found", ["'their_nothing'"]),
        ("their_handlers:C", "settings.class_not_found", ["'C'", "A, B, Needy"]),
        ("their_handlers:Plain", "settings.invalid_class", ["tailrace.Handler"]),
        ("their_handlers:Needy", "handler.raised", ["TypeError"]),
        ("their_typo:A", "settings.import_failed", ["SyntaxError", "their_typo.py, line 1"]),
        ("their_import:A", "settings.import_failed", ["ModuleNotFoundError", "their_import.py, line 1"]),
    ],
)
def test_a_handler_that_cannot_be_loaded_is_named_with_the_cause(spec, code, names):
    with raises(code, spec, *names):
        list(handlers_for([spec]))


def test_the_text_of_an_import_error_is_only_in_the_traceback():
    with raises("settings.import_failed") as caught:
        list(handlers_for(["their_import:A"]))
    assert "their_missing_library" in caught.value.traceback
    assert "their_missing_library" not in str(caught.value)
