"""Judge kernels against fp64 by a derived error budget, with no tolerance to choose."""

from ulpgate import _core
from ulpgate._assertions import assert_close, assert_kernel, assert_output
from ulpgate._audit.audit import Audit, audit
from ulpgate._check.check import check
from ulpgate._core import Fault, SetupError
from ulpgate._cuda_kernel import CudaKernel
from ulpgate._reference.fp64 import reference
from ulpgate._report import Case, Report
from ulpgate._sim.ptx import Counts, Ptx
from ulpgate._sim.simulate import simulate
from ulpgate._sim.tensor_map import TensorMap
from ulpgate._solution.check import check_solution

__all__ = [
    "Audit",
    "Case",
    "Counts",
    "CudaKernel",
    "Fault",
    "Ptx",
    "Report",
    "SetupError",
    "TensorMap",
    "assert_close",
    "assert_kernel",
    "assert_output",
    "audit",
    "check",
    "check_solution",
    "reference",
    "simulate",
]
__version__ = _core.version
