"""The destination that posts events to an HTTP endpoint."""

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.webhook.url import WebhookUrl

CAPABILITIES = Capabilities(
    duplicate_hint="A webhook's query is not part of its name. To keep both, end each URL in #name=NAME."
)


def cursor_of(url: str, folder: StateFolder) -> str:
    """Name the cursor by the option `name`, or else by the URL without its secrets."""
    return WebhookUrl.parse(url).cursor


def sink_for(url: str, config: PipelineConfig) -> Destination:
    """Return the sink."""
    from tailrace.actors.sinks.webhook.sink import WebhookSink

    return WebhookSink(WebhookUrl.parse(url), config)
