"""Writes Canal's flat messages and Maxwell's rows. See _flat.pyi for the contract."""

cimport cython

from tailrace.protocol._core.json_text cimport *
from tailrace.protocol._core.records cimport *

include "_columns.pxi"
include "_messages.pxi"
include "_flat_output.pxi"
include "_java.pxi"
include "_jackson.pxi"
include "_wkt.pxi"
include "canal/_values.pxi"
include "canal/_canal.pxi"
include "maxwell/_values.pxi"
include "maxwell/_maxwell.pxi"
