"""The destination that posts events to an HTTP endpoint."""

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.options import label, option
from tailrace.actors.sinks.url import DestinationUrl, split_options
from tailrace.actors.store.location import StateLocation, locate

CAPABILITIES = Capabilities(
    duplicate_hint="A webhook's query is not part of its name. To keep both, end each URL in #name=NAME."
)


def _parse(url: str) -> tuple[DestinationUrl, dict[str, str]]:
    """The query belongs to the receiver, so Tailrace's options follow a `#`, which is never sent."""
    where, _, fragment = url.partition("#")
    return DestinationUrl.parse(where, "https://HOST/PATH?QUERY#OPTIONS"), split_options(f"?{fragment}")[1]


def cursor_of(url: str, location: StateLocation) -> str:
    """Name the cursor by the option `name`, or else by the URL without its secrets."""
    parts, options = _parse(url)
    checked_url, name = parts.without_secrets(), option(options, "name", label)
    return f"webhook:{name}" if name else checked_url


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Return the sink."""
    from tailrace.actors.sinks.webhook.sink import WebhookSink

    return WebhookSink(*_parse(url), cursor_of(url, locate(config.state)), config)
