"""Telling the machine's faults from the kernel's."""

import re
from dataclasses import dataclass

from ulpgate._check.memory import describe_raised

#: In the words of CUDA, PyTorch and NumPy.
OF_THE_MACHINE = re.compile(
    r"uncorrectable (ECC|NVLink)|ECCUncorrectable|out of memory|MemoryError|can't allocate memory"
    r"|ALLOC_FAILED|busy or unavailable|fallen off the bus|system not yet initialized"
    r"|No space left on device",
    re.IGNORECASE,
)


@dataclass
class Undecided:
    """A call gave no result, and the kernel may not be at fault."""

    reason: str


def blame(error: BaseException) -> str | Undecided:
    """Why a call that raised fails, unless the machine is at fault."""
    raised = describe_raised(error)
    if OF_THE_MACHINE.search(f"{type(error).__name__}: {error}"):
        return Undecided(f"the machine could not run it: {raised}")
    return f"it raised {raised}"


def describe_breakdown(error: BaseException) -> str:
    """For an error outside the kernel, after it has run. A CUDA fault fails every later call."""
    return f"the device no longer works in this process ({describe_raised(error)})"
