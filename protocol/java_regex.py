"""Java's regular expressions and replacement strings, in which Debezium's and Kafka Connect's settings are written.

An expression is translated for `re`. One whose translation could match other names is rejected with a ValueError,
whose text continues a sentence such as "the option route.1.regex ...".
"""

import re

_POSIX_CLASSES = {
    "Lower": "a-z",
    "Upper": "A-Z",
    "Alpha": "a-zA-Z",
    "Digit": "0-9",
    "Alnum": "a-zA-Z0-9",
    "XDigit": "0-9a-fA-F",
    "Punct": r"!-/:-@\[-`{-~",
    "ASCII": r"\x00-\x7f",
}
_ESCAPE = r"\\Q.*?(?:\\E|\Z)|\\p\{\w+\}|\\k<\w+>|\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\[1-9][0-9]*|\\."
_TOKEN = re.compile(rf"{_ESCAPE}|\[\^?\]?|\(\?<(?![=!])|\(\?[a-zA-Z-]*[:)]|\(\?[P#(]|\{{[0-9]+(?:,[0-9]*)?\}}|.", re.S)
_CLASS_TOKEN = re.compile(rf"{_ESCAPE}|&&|--|.", re.S)
_SAME_ESCAPE = re.compile(r"\\(?:[dDsSwWtnrfa]|x..|u....|[^a-zA-Z0-9])", re.S)
_SAME_OUTSIDE_CLASS = re.compile(r"\\[AbB1-9]|\(\?[ism]*(?:-[ism]+)?[:)]")
_LISTED = re.compile(r"(?:\\Q.*?\\E|\\.|\[(?:\\.|[^\\\]])*\]|\{[0-9,]*\}|[^,])+", re.S)
_RENAMED = {r"\z": r"\Z", r"\Z": "$", "(?<": "(?P<"}


def split(text: str) -> list[str]:
    """Return the expressions of a list. A comma that is quoted, or is in brackets or braces, belongs to one."""
    return [part.strip() for part in _LISTED.findall(text) if part.strip()]


def compiled(regex: str, *, ignore_case: bool = False) -> re.Pattern[str]:
    """Compile a Java regular expression. As in Java, classes such as `\\w` and the rules of case cover only ASCII."""
    translated, at, in_class = [], 0, False
    while found := (_CLASS_TOKEN if in_class else _TOKEN).match(regex, at):
        token, at = found[0], found.end()
        translated.append(_translated(token, in_class))
        in_class = token != "]" if in_class else token.startswith("[")
    try:
        return re.compile("".join(translated), re.ASCII | (re.IGNORECASE if ignore_case else 0))
    except (re.error, OverflowError, RecursionError) as error:
        reason = error.msg if isinstance(error, re.error) else "it is too large"
        raise ValueError(f"is not a regular expression that Tailrace can use: {reason}") from None


def _translated(token: str, in_class: bool) -> str:
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    if token.startswith(r"\p{") and (ranges := _POSIX_CLASSES.get(token[3:-1])):
        return ranges if in_class else f"[{ranges}]"
    if _SAME_ESCAPE.fullmatch(token):
        return token
    if in_class:
        if token not in ("[", "&&", "--") and not token.startswith("\\"):
            return re.escape(token) if token in "|~&" else token
    elif token.startswith(r"\k<"):
        return f"(?P={token[3:-1]})"
    elif token in _RENAMED:
        return _RENAMED[token]
    elif _SAME_OUTSIDE_CLASS.fullmatch(token) or not (token.startswith(("\\", "(?")) or token == "{"):
        return token
    raise ValueError(f"has {token}{' inside brackets' * in_class}, which Tailrace cannot match as Java does")


class Rewrite:
    """An expression and its replacement, in which `$1` and `${name}` are groups and a backslash quotes a character."""

    def __init__(self, regex: str, replacement: str) -> None:
        self._pattern = compiled(regex)
        self._parts: list[str | int] = []
        """Literal texts, and the numbers of groups."""
        for quoted, digits, name, other in re.findall(r"\\(.)|\$([0-9]+)|\$\{(\w+)\}|(.)", replacement, re.S):
            if digits:
                # Java reads as many digits as still give the number of a group.
                size = 1
                while size < len(digits) and int(digits[: size + 1]) <= self._pattern.groups:
                    size += 1
                self._parts += [self._group(int(digits[:size]), f"${digits[0]}"), digits[size:]]
            elif name:
                self._parts.append(self._group(self._pattern.groupindex.get(name), f"${{{name}}}"))
            elif other in ("$", "\\"):
                raise ValueError(f"has a replacement in which {other} is followed by nothing that it can refer to")
            else:
                self._parts.append(quoted or other)

    def _group(self, number: int | None, written: str) -> int:
        if number is None or number > self._pattern.groups:
            raise ValueError(f"has no group for the {written} in its replacement")
        return number

    def apply(self, text: str) -> str | None:
        """Return None unless the whole text matches. Otherwise replace the first match, as `Matcher.replaceFirst` does.

        The first match can be shorter than the text, if the expression ends with a reluctant quantifier or a choice.
        """
        return self._pattern.sub(self._expand, text, count=1) if self._pattern.fullmatch(text) else None

    def _expand(self, found: re.Match[str]) -> str:
        return "".join(part if isinstance(part, str) else found[part] or "" for part in self._parts)
