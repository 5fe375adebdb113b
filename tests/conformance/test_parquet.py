"""The conformance suite on Parquet, on disk and in S3."""

import os
from unittest.mock import patch

import pytest

from tailrace.testing import MessageDestinationSuite
from tests.conformance.support import BehindProxy, OnSharedSource
from tests.support import parquet


class ParquetSuite:
    exactly_once = True

    def events(self):
        return [event for event in self.log.events(f"{self.database}/orders") if event["sql"] is None]

    def back_up(self):
        files, root = self.log.files, self.log.root
        saved = {path: files.open_input_file(f"{root}/{path}").read() for path in self.log.paths(suffix="")}

        def restore():
            files.delete_dir_contents(root)
            for path, contents in saved.items():
                files.create_dir(os.path.dirname(f"{root}/{path}"))
                with files.open_output_stream(f"{root}/{path}") as stream:
                    stream.write(contents)

        return restore


@pytest.mark.slow
class TestOnDisk(ParquetSuite, OnSharedSource, MessageDestinationSuite):
    remote = False

    def create(self):
        self.log = parquet.of_kind("disk", self.folder, {})
        return self.log.url("commit-every=100ms")


@pytest.mark.slow
class TestInS3(ParquetSuite, BehindProxy, MessageDestinationSuite):
    kill_steps = ("after flush",)
    """The others are as on disk. tests/actors/sinks/parquet interrupts a commit at each request."""
    test_a_restored_state_folder_resumes_or_is_refused = None
    """It is as on disk."""

    def create(self):
        self.stack.enter_context(patch.dict(os.environ))
        self.log = parquet.of_kind("s3", self.folder, os.environ)
        return self.log.url(f"commit-every=100ms&timeout=1s&endpoint=http://{self.proxied(self.log.server)}")
