from tailrace.actors.store.location import StateLocation
from tailrace.cli.commands import Arguments, scale
from tests.support.errors import raises


def test_a_scale_that_a_stop_overtakes_says_so(monkeypatch):
    stopping = {"state": "STOPPING", "workers": {"running": 0, "starting": 0, "draining": 0, "error": None}}
    monkeypatch.setattr(StateLocation, "require_cluster", lambda location: None)
    monkeypatch.setattr(scale, "ask", lambda sockets, command: stopping)
    with raises("cluster.stopping"):
        scale.scale(Arguments({"count": "2"}))
