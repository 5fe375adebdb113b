import pytest

from tailrace.actors.store.shared.url import StateUrl
from tests.support.errors import raises


@pytest.mark.parametrize(
    ("text", "password", "shown"),
    [
        ("postgres://me:secret@host/db", b"secret", "postgresql://me@host:5432/db"),
        ("MariaDB://me:se@cr%2Fet@host:1/db/?Name=a", b"se@cr/et", "mysql://me@host:1/db?name=a"),
        ("postgresql://[::1]/a%20b?sslpassword=secret&lease=2s", b"", "postgresql://[::1]:5432/a%20b?lease=2s"),
    ],
)
def test_a_url_is_shown_without_its_secrets_and_still_names_the_same_stream(text, password, shown):
    url = StateUrl.parse(text)
    assert (url.password, str(url), str(StateUrl.parse(shown))) == (password, shown, shown)
    assert "secret" not in repr(url)


@pytest.mark.parametrize(
    "text",
    [
        "redis://me:secret@host/db",
        "mysql://me:secret@host",
        "mysql://:secret@host/db",
        "mysql://me:secret/db",
        "mysql://me:secret@host:port/db",
        "mysql://me:secret@host/db?secret",
        "mysql://me:secret@host/db?schema=a",
        "mysql://me:secret@host/db?name=a&name=b",
        "mysql://me:secret@host/db?name=a/b",
        "mysql://me:secret@host/db?lease=0s",
        "mysql://me:secret@host/db?lease=soon",
        "mysql://me:secret@host/db?password-file=f",
        "mysql://me:secret@host/d%00b",
    ],
)
def test_an_invalid_url_is_refused_without_showing_its_password(text):
    with raises("state.invalid_url") as caught:
        StateUrl.parse(text)
    assert "secret" not in str(caught.value)
