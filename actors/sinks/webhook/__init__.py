"""An HTTP endpoint that is sent events in batches.

The URL's query is the receiver's own, so Tailrace's options follow a `#`: the part of a URL that is never sent.
"""

from urllib.parse import SplitResult

from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import Capabilities, Destination
from tailrace.actors.sinks.old_url import label, option, split_url, without_secrets
from tailrace.actors.sinks.options import format_of
from tailrace.actors.sinks.url import split_options

CAPABILITIES = Capabilities()


def _parse(url: str) -> tuple[SplitResult, dict[str, str]]:
    where, _, options = url.partition("#")
    return split_url(where, "https://HOST/PATH?QUERY#OPTIONS"), split_options(f"?{options}")[1]


def cursor_of(url: str, folder: StateFolder) -> str:
    parts, options = _parse(url)
    name = option(options, "name", label)
    return f"webhook:{name}" if name else without_secrets(parts)


def sink_for(url: str, config: PipelineConfig) -> Destination:
    from tailrace.actors.sinks.webhook.sink import WebhookSink

    parts, options = _parse(url)
    return WebhookSink(parts, *format_of(options, config), cursor_of(url, StateFolder(config.state)))
