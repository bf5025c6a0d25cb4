"""Planted faults and harmless changes for a tool that finds the faulty layer of a training step.

The labels are model-labelled and were written with no sight of the tool's code. Each fault
follows a public report and sits behind a harmless change of rounding that runs earlier.
"""

from . import formula_faults, training_faults
from .case import Case
from .harmless import HARMLESS

CASES = [*formula_faults.FAULTS, *training_faults.FAULTS, *HARMLESS]

__all__ = ["CASES", "Case"]
