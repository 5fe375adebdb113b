"""This module removes literal values from SQL text."""

import re

_SIZED = (
    "(?:VAR)?(?:CHAR|BINARY)|(?:TINY|SMALL|MEDIUM|BIG)?INT|DECIMAL|NUMERIC|FLOAT|DOUBLE|BIT|(?:DATE)?TIME|TIMESTAMP"
)
# Events lack the sql_mode that says whether a backslash escapes a quote, so all text after such a quote is removed.
_TOKEN = re.compile(
    rf"""(?P<kept>`[^`]*+`|/\*M?!\d{{0,6}}|(?:{_SIZED})\s*+\(\d{{1,5}}(?:,\s*+\d\d?)?\)|(?:[^\W\d]|\$)[\w$]*+)
    |(?P<comment>/\*.*?(?:\*/|\Z)|(?:--(?=[\x00-\x20\x7f])|\#)[^\n]*+)
    |'(?>[^'\\]|\\[^']|'')*+'|"(?>[^"\\]|\\[^"]|"")*+"|['"].*|\.?\d[\w.]*+""",
    re.I | re.S | re.X,
)


def without_literals(sql: str) -> str:
    """Replace strings and numbers, except the sizes of types, with `'?'`, and remove comments."""
    return _TOKEN.sub(lambda found: found["kept"] or (" " if found["comment"] else "'?'"), sql)
