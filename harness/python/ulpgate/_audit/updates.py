"""What the audit asks of an optimiser's step as a whole, beside its operations."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from ulpgate._audit import recipe
from ulpgate._audit.cases import Outcome
from ulpgate._audit.ledger import Ledger, Place, module_of, reals_in
from ulpgate._audit.modules import copy_of
from ulpgate._audit.operation_judge import judge_problems
from ulpgate._audit.problems import Problem, Tensors, cuts_from_right
from ulpgate._watch.state import rank_and_ranks
from ulpgate._watch.summary import summarise

SAMPLES = 4096
#: How an optimiser runs is no part of its formula.
IMPLEMENTATION = ("foreach", "fused", "capturable", "differentiable")


def require_all_reduce(ledger: Ledger) -> None:
    """For a step with no collective since the last backward pass began. A hook may mean that."""
    for module, name in ledger.names.items():
        is_replicated = isinstance(module, DistributedDataParallel)
        if is_replicated and module.process_group.size() > 1 and not module._comm_hooks:
            why = "the optimiser steps on this rank's own gradients: they were not all-reduced"
            cause = "no_sync() covers the last backward pass, or the wrapper was not called"
            ledger.add(module, Place(name, "backward"), None, Outcome("fail", why, causes=[cause]))


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.detach().reshape(-1)
    return flat[:: len(flat) // SAMPLES | 1].clone()


def _step_of(plain: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Tensors]:
    def step(weight: torch.Tensor, gradient: torch.Tensor, count: Any, **state: Any) -> Tensors:
        weight = weight.clone()
        weight.grad = gradient.clone()
        optimizer = plain([weight], lr=options["lr"])
        (group,) = optimizer.param_groups
        for key in group.keys() - {"params", "decoupled_weight_decay"}:
            group[key] = False if key in IMPLEMENTATION else options.get(key, group[key])
        optimizer.state[weight] = {
            k: v.clone() if torch.is_tensor(v) else v for k, v in state.items()
        }
        if count is not None:
            optimizer.state[weight]["step"] = torch.tensor(count, device="cpu")
        optimizer.step()
        return {"weight": weight, **optimizer.state[weight]}

    return step


@dataclass
class _Weight:
    name: str
    parameter: torch.Tensor
    group: dict[str, Any]
    #: Of its values and of its gradient, before the step.
    samples: list[torch.Tensor]
    hashes: list[str]
    #: For a plain optimiser: copies of those and of its state.
    arguments: dict[str, Any]


class Update:
    """Made before the step. `plain` is the class of optimiser to judge it against, if any."""

    def __init__(self, ledger: Ledger, optimizer: Any, plain: Callable[..., Any] | None) -> None:
        self._ledger, self._optimizer, self._plain = ledger, optimizer, plain
        self._has_ranks = rank_and_ranks()[1] > 1
        names = {id(weight): name for name, weight in ledger.model.named_parameters()}
        self._weights = [
            self._before(names.get(id(weight), ""), weight, group)
            for group in optimizer.param_groups
            for weight in group["params"]
            if len(reals_in([weight, weight.grad])) == 2
        ]

    def _before(self, name: str, parameter: torch.Tensor, group: dict[str, Any]) -> _Weight:
        tensors, arguments = reals_in([parameter, parameter.grad]), {}
        if self._plain is not None:
            state = dict(self._optimizer.state.get(parameter, {}))
            # Some keep one count for a whole group.
            count = state.pop("step", group.get("step") if state else None)
            state = {key: (reals_in(each) or [each])[0] for key, each in state.items()}
            arguments = copy_of({"weight": tensors[0], "gradient": tensors[1], **state})
            arguments["count"] = None if count is None else float(count)
        hashes = [summarise(each).hash for each in tensors if self._has_ranks]
        return _Weight(name, parameter, group, list(map(_sample, tensors)), hashes, arguments)

    def _judged(self, weight: _Weight, values: torch.Tensor) -> Outcome:
        if self._plain is None:
            return Outcome()
        found = {"weight": values.detach()}
        for key, each in self._optimizer.state.get(weight.parameter, {}).items():
            if key in weight.arguments and reals_in(each) and each.ndim:
                (found[key],) = reals_in(each)
        problem = Problem(_step_of(self._plain, weight.group), weight.arguments, found)
        problem.is_pointwise = True
        problem.cancels_from = {name: name for name in found}
        problem.cuts = cuts_from_right(problem)
        return judge_problems([problem], is_builtin=False)

    def _for_merge(self) -> dict[str, Any]:
        """What it needs to tell whether ranks with the same weights have kept them so."""
        before = "".join(each.hashes[0] for each in self._weights)
        after = [
            {
                "name": each.name,
                "module": module_of(each.name),
                "hash": summarise(reals_in(each.parameter)[0]).hash,
                "gradient": each.hashes[1],
            }
            for each in self._weights
        ]
        return {
            "weights_before": hashlib.sha256(before.encode()).hexdigest(),
            "weights_after": after,
        }

    def finish(self) -> None:
        ledger = self._ledger
        for each in self._weights:
            (values,) = reals_in(each.parameter)
            outcome = self._judged(each, values)
            text = recipe.lost_update(each.samples[0], _sample(values), each.samples[1])
            if text and each.group.get("lr") != 0:
                outcome.note("lost_update", f"{each.name.rpartition('.')[2] or 'a weight'}: {text}")
            if self._plain is not None or outcome.precision:
                ledger.add(
                    self._optimizer, Place(module_of(each.name), "optimizer"), values, outcome
                )
        if self._plain is not None:
            ledger.unjudged = [each for each in ledger.unjudged if each[0].phase != "optimizer"]
        if self._has_ranks:
            case = ledger.add(self._optimizer, Place("", "optimizer"), None, Outcome())
            case.details = self._for_merge()
