"""This module formats counts for messages."""


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return a count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"
