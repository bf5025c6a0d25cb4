"""A case, and the means to describe one as a list of edits to a plain run."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import torch

from .training import Run


@dataclass(frozen=True)
class Case:
    name: str
    module: str | None
    phase: str | None
    source: str
    ranks: int
    build: Callable


@dataclass(frozen=True)
class Recipe:
    """A case's `build`. `task` returns a model and its batch; an edit alters a `Run`."""

    task: Callable
    precision: str
    shared: tuple
    rounding: tuple
    fault: tuple = ()

    def __call__(self, changed):
        torch.manual_seed(0)
        run = Run(*self.task(), self.precision)
        for edit in self.shared:
            edit(run)
        run.cast_weights()
        if changed:
            for edit in (*self.rounding, *self.fault):
                edit(run)
        step = run.make_step()
        # Edits that construct modules draw random numbers.
        torch.manual_seed(1)
        return run.model, step


def harmless(name, task, precision, *edits, shared=(), ranks=1):
    return Case(name, None, None, "", ranks, Recipe(task, precision, shared, edits))


def fault(name, task, precision, *, after, module, phase, source, plant, shared=(), ranks=1):
    """`after` is the harmless edit; `plant(module)` returns the edit that holds the fault."""
    recipe = Recipe(task, precision, shared, (after,), (plant(module),))
    return Case(name, module, phase, source, ranks, recipe)


def at(pattern, change):
    """Apply `change` to each module that matches; a module that it returns takes the place."""
    expression = re.escape(pattern).replace(r"\*", r"[^.]+")

    def edit(run):
        modules = run.model.named_modules()
        matches = [(name, module) for name, module in modules if re.fullmatch(expression, name)]
        if not matches:
            raise LookupError(f"no module matches {pattern!r}")
        for name, module in matches:
            replacement = change(module)
            if replacement is not None:
                run.model.set_submodule(name, replacement)

    return edit


def there(change):
    return lambda module: at(module, change)


def become(cls):
    """Give one instance another class, keeping its weights and children."""

    def change(module):
        module.__class__ = cls

    return change


def setting(**values):
    """Overwrite attributes of a module or of a run."""

    def change(target):
        for name, value in values.items():
            if not hasattr(target, name):
                raise AttributeError(name)
            setattr(target, name, value)

    return change
