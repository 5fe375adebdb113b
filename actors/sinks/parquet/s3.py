"""Keeps the change log in S3, through pyarrow's client."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile, gettempdir
from typing import IO

import pyarrow as pa
from pyarrow import fs

from tailrace.actors.sinks.base import RESUME_HINT, UnavailableError, translating_write_errors
from tailrace.actors.sinks.parquet.storage import FileStorage
from tailrace.actors.sinks.parquet.url import S3Options
from tailrace.protocol.errors import TailraceError

_DENIED = re.compile(
    "AWS Error (ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|INVALID_SIGNATURE|UNRECOGNIZED_CLIENT)"
)
_WRONG_REGION = re.compile("HTTP status 301|PermanentRedirect|AuthorizationHeaderMalformed")
"""pyarrow raises a plain OSError for every failure, so only the text tells them apart."""


class S3Storage(FileStorage):
    """A prefix in a bucket. `root` is BUCKET/PREFIX, and `name` is how errors call the destination."""

    def __init__(self, root: str, options: S3Options, name: str) -> None:
        self._root, self._name = root, name
        environment = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        with self._errors():
            self._files = fs.S3FileSystem(
                endpoint_override=options.endpoint or environment or None,
                region=options.region,
                connect_timeout=options.timeout,
                request_timeout=options.timeout,
                retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=2),
                background_writes=False,
                allow_delayed_open=True,
            )

    def check(self) -> None:
        self.names_in("_tailrace")
        # To a listing, a missing bucket looks empty. A policy that allows only the prefix denies this request.
        with suppress(OSError):
            if self._files.get_file_info(self._root.partition("/")[0]).type == fs.FileType.NotFound:
                raise self._no_bucket()

    def names_in(self, folder: str) -> list[str]:
        with self._errors():
            found = self._files.get_file_info(fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True))
        return [each.base_name for each in found if each.is_file]

    def exists(self, path: str) -> bool:
        with self._errors():
            return bool(self._files.get_file_info(f"{self._root}/{path}").is_file)

    def read(self, path: str) -> bytes | None:
        with self._errors(), suppress(FileNotFoundError), self._files.open_input_file(f"{self._root}/{path}") as file:
            return bytes(file.read())
        return None

    def write(self, path: str, contents: bytes) -> None:
        with self._errors(), self._files.open_output_stream(f"{self._root}/{path}", compression=None) as stream:
            stream.write(contents)

    def create(self, path: str) -> IO[bytes]:
        with translating_write_errors(f"a temporary file in {gettempdir()}", f"TMPDIR names the folder. {RESUME_HINT}"):
            return TemporaryFile()

    def finish(self, path: str, file: IO[bytes]) -> None:
        with translating_write_errors(f"a temporary file in {gettempdir()}"):
            file.seek(0)
        with self._errors(), self._files.open_output_stream(f"{self._root}/{path}", compression=None) as stream:
            shutil.copyfileobj(file, stream, 1 << 20)

    def move(self, paths: Sequence[tuple[str, str]]) -> None:
        with self._errors():
            for source, target in paths:
                self._files.move(f"{self._root}/{source}", f"{self._root}/{target}")

    def delete(self, path: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            self._files.delete_file(f"{self._root}/{path}")

    def _no_bucket(self) -> TailraceError:
        hint = "Create it, or check the bucket's name and the option endpoint."
        return TailraceError(f"the bucket of {self._name} does not exist.", code="parquet.no_bucket", hint=hint)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            text = " ".join(str(error).split())
            if "NO_SUCH_BUCKET" in text:
                raise self._no_bucket() from None
            if _WRONG_REGION.search(text):
                message, hint = f"the bucket of {self._name} is in another region.", "Name it with ?region=REGION."
                raise TailraceError(message, code="parquet.wrong_region", hint=hint) from None
            if denied := _DENIED.search(text):
                raise TailraceError(
                    f"{self._name} refused a request ({denied[1]}).",
                    code="parquet.access_denied",
                    hint="Check the AWS credentials. They need s3:ListBucket, and under the prefix s3:GetObject, "
                    "s3:PutObject, s3:DeleteObject and s3:AbortMultipartUpload.",
                ) from None
            # Without the key and the request's id, the same outage has the same text, and is logged once.
            cause = re.sub(r"^.*?AWS Error | during \w+ operation| \(Request ID: .*|; Details: .*", "", text)
            raise UnavailableError(f"{self._name} is unavailable: {cause.rstrip('.')}.") from None
