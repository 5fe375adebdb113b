import os
from unittest.mock import patch

import pytest

from tests.support import parquet


@pytest.fixture
def log(tmp_path):
    return parquet.of_kind("disk", tmp_path, {})


@pytest.fixture(params=parquet.KINDS)
def any_log(request, tmp_path):
    with patch.dict(os.environ):
        yield parquet.of_kind(request.param, tmp_path, os.environ)
