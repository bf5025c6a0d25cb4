"""The audit as its user holds it. PyTorch is imported only once it is entered."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from ulpgate._core import SetupError
from ulpgate._report import Report

References = Mapping[type, Callable[..., Any]]


class Audit:
    """A context manager. Its `report` is there once the block has ended, even by an exception."""

    def __init__(self, model: Any, reference: Any, references: References) -> None:
        self._subjects = model, reference, references
        self._exits = contextlib.ExitStack()
        self._report: Report | None = None

    def __enter__(self) -> "Audit":
        from ulpgate._audit.auditor import Auditor

        self._report, self._auditor = None, Auditor(*self._subjects)
        self._exits.enter_context(self._auditor.auditing())
        return self

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        self._exits.close()
        self._report = self._auditor.finish(error)
        del self._auditor

    @property
    def report(self) -> Report:
        if self._report is None:
            raise SetupError("an audit has its report after its `with` block")
        return self._report


def audit(model: Any, reference: Any = None, references: References | None = None) -> Audit:
    """Judges the calls of a training step, each on its own live inputs, against fp64.

    Args:
        model: the `torch.nn.Module` that the block runs.
        reference: a plain model. Each module is judged against its own of the same name.
        references: for a class of module, a plain function of the module and its arguments. For a
            class of optimiser, a plain class.
    """
    return Audit(model, reference, references or {})
