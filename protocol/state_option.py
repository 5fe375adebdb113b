"""The value of `--state` is a folder's path or a database's URL. These functions work on it without checking it."""

import re

_SHOWN_OPTION = re.compile(r"(name|lease|schema|host|passfile|password-file|ssl-?(mode|ca|rootcert|cert|key))=")
_MISTYPED_URL = re.compile(
    r"(?![./])(.*://|(postgres|postgresql|mysql|mariadb)(:/|//)|[^/]*:[^/]*@|(.* )?(host|dbname|password)=)",
    re.I | re.S,
)


def is_state_url(state: str) -> bool:
    """Return whether the value is a URL, valid or not, and so no folder."""
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", state) is not None


def resembles_url(state: str) -> bool:
    """Return whether a value that is no URL was probably meant as one, or as libpq's connection string."""
    return _MISTYPED_URL.match(state) is not None


def shown_state(state: str) -> str:
    """Return the value without its password, so that it can be shown or sent to another machine."""
    if not is_state_url(state):
        return state
    scheme, _, rest = state.partition("://")
    login, at, rest = rest.rpartition("@")
    if re.search(r"\?.*=", login, re.S):  # The @ may be in an option, so it is unclear where the password is.
        return f"{scheme}://..."
    place, _, query = rest.partition("?")
    options = "&".join(filter(_SHOWN_OPTION.match, query.split("&")))
    return f"{scheme}://{login.partition(':')[0]}{at}{place}{'?' if options else ''}{options}"


def state_with_name(state: str, name: str) -> str:
    """Return a value that selects the stream with this `--name`, unless it is a folder or has its own `name`."""
    _, has_query, query = state.rpartition("@")[2].partition("?")
    if not name or not is_state_url(state) or any(each.lower().startswith("name=") for each in query.split("&")):
        return state
    return f"{state}{'&' if has_query else '?'}name={name}"
