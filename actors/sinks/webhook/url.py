"""The URL of a webhook. Its query belongs to the receiver, so Tailrace's options follow a `#`, which is never sent."""

from typing import NamedTuple, Self

from tailrace.actors.sinks.options import label, option
from tailrace.actors.sinks.url import DestinationUrl, split_options


class WebhookUrl(NamedTuple):
    """A parsed http:// or https:// URL."""

    parts: DestinationUrl
    options: dict[str, str]
    cursor: str

    @classmethod
    def parse(cls, url: str) -> Self:
        """Parse the URL. The sink checks its options."""
        where, _, fragment = url.partition("#")
        parts = DestinationUrl.parse(where, "https://HOST/PATH?QUERY#OPTIONS")
        cursor, options = parts.without_secrets(), split_options(f"?{fragment}")[1]
        name = option(options, "name", label)
        return cls(parts, options, f"webhook:{name}" if name else cursor)
