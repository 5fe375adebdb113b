"""A `${...}` placeholder in an old setting becomes a reference to a variable or a file, so no secret is copied."""

import re
from collections.abc import Mapping
from urllib.parse import quote

PLACEHOLDER = re.compile(r"\$\{([^{}]+)\}")
REFERENCE = re.compile(r"(\$\{(?:env|file):[^{}]+\})")
_READABLE = ",/:;?<>{}*()[]|^$+\\"
_VARIABLE = re.compile(r"[A-Za-z_][\w.-]*", re.A)


def reference_for(placeholder: str, has_providers: bool) -> str | None:
    """Return the reference that reads the same variable or file, or None if there is no such reference.

    Kafka Connect writes PROVIDER:KEY or PROVIDER:PATH:KEY. Quarkus, Spring and envsubst write NAME or NAME:DEFAULT.
    """
    match placeholder.split(":"):
        case ["env", name] | [name] if _VARIABLE.fullmatch(name):
            return f"${{env:{name if re.fullmatch(r'[A-Za-z0-9_]+', name) else variable_for(name)}}}"
        case ["dir" | "directory", folder, name] if has_providers and folder and name:
            return f"${{file:{folder.rstrip('/')}/{name}}}"
        case [name, *_] if not has_providers and _VARIABLE.fullmatch(name):
            return reference_for(name, has_providers)
    return None


def variable_for(key: str) -> str:
    """Return the name of the environment variable that stands for a setting."""
    return re.sub(r"[^A-Z0-9]", "_", key.upper())


def stand_in(key: str) -> str:
    """Return a value of the right form for a setting, with which the new settings can be checked."""
    if key.endswith("url"):
        return "http://localhost"
    return "1:1" if re.search(r"(servers|address|user\.info)$", key) else "1"


def escaped(text: str, safe: str = "") -> str:
    """Percent-encode a part of a URL, except for its references."""
    return "".join(part if at % 2 else quote(part, safe=safe) for at, part in enumerate(REFERENCE.split(text)))


def query(options: Mapping[str, str], *, keep_empty: bool = False) -> str:
    """Return the query of a URL with the options that have a value, or nothing if none has."""
    kept = (pair for pair in options.items() if pair[1] or keep_empty)
    pairs = "&".join(f"{escaped(key)}={escaped(value, _READABLE)}" for key, value in kept)
    return pairs and f"?{pairs}"
