"""This module lets `python -m tailrace` run the command line."""

import sys

from tailrace.cli import main

sys.exit(main())
