"""The connection to Redis, and the classification of its errors."""

import os
import re
import ssl
from inspect import signature
from typing import Any
from urllib.parse import unquote, unquote_to_bytes

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tailrace.actors.sinks.base import RESUME_HINT, UnavailableError
from tailrace.actors.sinks.options import invalid_option, secret_of
from tailrace.actors.sinks.url import DestinationUrl
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.urls import HostPort

TLS_OPTIONS = {"ssl-ca": "ssl_ca_certs", "ssl-cert": "ssl_certfile", "ssl-key": "ssl_keyfile"}
_RETRYABLE = re.compile(r"\b(OOM|READONLY|MISCONF|BUSY|NOREPLICAS|MASTERDOWN|LOADING|maxmemory|read only|link with)\b")


class RedisConnection:
    """A client that connects on its first call, and never retries by itself."""

    def __init__(self, parts: DestinationUrl, address: HostPort, database: int, name: str) -> None:
        self._name, options = name, parts.options()
        password = secret_of(options, "password")
        if parts.password and password:
            raise invalid_option("password-file", "is given together with a password", "Remove one of them.")
        settings: dict[str, Any] = {"password": password or unquote_to_bytes(parts.password) or None}
        for key in sorted(TLS_OPTIONS.keys() & options):
            if parts.scheme != "rediss":
                raise invalid_option(key, "has no effect with redis://", "Write rediss://, or remove the option.")
            settings[TLS_OPTIONS[key]] = path = os.path.expanduser(options[key])
            if not os.path.isfile(path):
                raise invalid_option(key, "does not name a file")
        # Python 3.13 and later require extensions that self-made certificates often lack. Old clients have no flag.
        if "ssl-ca" in options and "ssl_exclude_verify_flags" in signature(redis.Redis).parameters:
            settings["ssl_exclude_verify_flags"] = [ssl.VERIFY_X509_STRICT]
        self._client: Any = redis.Redis(
            *address,
            database,
            username=unquote(parts.user) or None,
            ssl=parts.scheme == "rediss",
            ssl_check_hostname=True,
            socket_connect_timeout=5,
            socket_timeout=30,
            protocol=2,
            retry=Retry(NoBackoff(), 0),
            **settings,
        )

    def call(self, *words: str | bytes | int) -> Any:
        """Run a command, and return its reply. A failure that may pass raises UnavailableError."""
        try:
            return self._client.execute_command(*words)
        except redis.AuthenticationError:
            hint = "Correct the user and the password, and run again."
            raise TailraceError(f"{self._name} rejected the login.", code="redis.login_failed", hint=hint) from None
        except redis.InvalidResponse:
            message = f"{self._name} does not answer as Redis does."
            raise TailraceError(message, code="redis.not_redis", hint="Correct the port.") from None
        except (redis.RedisError, OSError) as error:
            # The reply to an unknown command goes on to quote its arguments, which are rows.
            cause = re.split(r", with args| script: ", str(error))[0].rstrip(".")[:300]
            if isinstance(error, redis.ConnectionError | redis.TimeoutError | OSError) or _RETRYABLE.search(cause):
                raise UnavailableError(f"{self._name} is unavailable: {cause}.") from None
            message = f"{self._name} rejected a command: {cause}."
            raise TailraceError(message, code="redis.command_rejected", hint=RESUME_HINT) from None

    def close(self) -> None:
        """Disconnect. The next call connects again."""
        self._client.connection_pool.disconnect()
