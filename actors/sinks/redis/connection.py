"""The connection to Redis, and which of its failures may pass."""

import os
import re
import ssl
from collections.abc import Mapping
from inspect import signature
from typing import Any
from urllib.parse import SplitResult, unquote, unquote_to_bytes

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.old_url import secret_of
from tailrace.actors.sinks.redis import PORT, database_of
from tailrace.protocol.errors import TailraceError, UsageError

TLS_OPTIONS = {"ssl-ca": "ssl_ca_certs", "ssl-cert": "ssl_certfile", "ssl-key": "ssl_keyfile"}
_PASSING = re.compile(r"\b(OOM|READONLY|MISCONF|BUSY|NOREPLICAS|MASTERDOWN|LOADING|maxmemory|read only|link with)\b")


class RedisConnection:
    def __init__(self, url: SplitResult, options: Mapping[str, str], name: str) -> None:
        self._name = name
        password = secret_of(options, "password")
        if url.password and password:
            raise UsageError("Redis's password is given both in the URL and apart from it. Leave one out.")
        settings: dict[str, Any] = {"password": password or unquote_to_bytes(url.password or "") or None}
        for key in sorted(TLS_OPTIONS.keys() & options):
            if url.scheme != "rediss":
                raise UsageError(f"redis:// would ignore {key}. Write rediss://, or leave it out.")
            settings[TLS_OPTIONS[key]] = path = os.path.expanduser(options[key])
            if not os.path.isfile(path):
                raise UsageError(f"the option {key} of {name} names no file.")
        # Python 3.13 and later demand extensions that home-made certificates often lack. Older clients have no say.
        if "ssl-ca" in options and "ssl_exclude_verify_flags" in signature(redis.Redis).parameters:
            settings["ssl_exclude_verify_flags"] = [ssl.VERIFY_X509_STRICT]
        self._client: Any = redis.Redis(
            url.hostname or "",
            url.port or PORT,
            database_of(url),
            username=unquote(url.username or "") or None,
            ssl=url.scheme == "rediss",
            ssl_check_hostname=True,
            socket_connect_timeout=5,
            socket_timeout=30,
            protocol=2,
            retry=Retry(NoBackoff(), 0),
            **settings,
        )

    def call(self, *words: str | bytes | int) -> Any:
        try:
            return self._client.execute_command(*words)
        except redis.AuthenticationError:
            raise TailraceError(
                f"{self._name} refused the login.\nCorrect the user and the password, and run again."
            ) from None
        except redis.InvalidResponse:
            raise TailraceError(f"{self._name} does not answer as Redis does. Correct the port.") from None
        except (redis.RedisError, OSError) as error:
            # The answer to an unknown command goes on to quote its arguments.
            why = re.split(r", with args| script: ", str(error))[0].rstrip(".")[:300]
            if isinstance(error, redis.ConnectionError | redis.TimeoutError | OSError) or _PASSING.search(why):
                raise UnavailableError(f"{self._name} is unavailable: {why}.") from None
            raise TailraceError(
                f"{self._name} refused a command: {why}.\nFix that, and run again: it resumes with nothing lost."
            ) from None

    def close(self) -> None:
        self._client.connection_pool.disconnect()
