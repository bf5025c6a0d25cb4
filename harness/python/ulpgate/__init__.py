"""Judge kernels against fp64 by a derived error budget, with no tolerance to choose."""

from ulpgate import _core
from ulpgate._assertions import assert_close, assert_kernel, assert_output
from ulpgate._check import check
from ulpgate._core import SetupError
from ulpgate._reference import reference
from ulpgate._report import Case, Report

__all__ = [
    "Case",
    "Report",
    "SetupError",
    "assert_close",
    "assert_kernel",
    "assert_output",
    "check",
    "reference",
]
__version__ = _core.version
