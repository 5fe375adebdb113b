"""The `tailrace` output format."""

OPTIONS: dict[str, str] = {}
