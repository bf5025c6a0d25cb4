"""What the audit asks of an optimiser's step as a whole, beside its operations."""

import copy
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ulpgate._audit import recipe
from ulpgate._audit.cases import Outcome
from ulpgate._audit.modules import copy_of
from ulpgate._audit.operation_judge import judge_problems
from ulpgate._audit.problems import Problem, Tensors, cuts_from_right
from ulpgate._watch.summary import summarise
from ulpgate._watch.values import local

SAMPLES = 4096
#: How the plain optimiser runs is no part of its formula.
IMPLEMENTATION = ("params", "foreach", "fused", "capturable", "differentiable")


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.detach().reshape(-1)
    return flat[:: len(flat) // SAMPLES | 1].clone()


@dataclass
class _Before:
    name: str
    weight: torch.Tensor
    group: dict[str, Any]
    samples: tuple[torch.Tensor, torch.Tensor]
    #: Kept whole for a plain optimiser: the weight, its gradient and its state.
    whole: dict[str, Any] | None


def _step_of(plain: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Tensors]:
    def step(weight: torch.Tensor, gradient: torch.Tensor, count: Any, **state: Any) -> Tensors:
        # A fused optimiser rounds once, and a plain one at every step. Either is right.
        weight = weight.clone()
        weight.grad = gradient.clone()
        optimizer = plain([weight], lr=options["lr"])
        group = optimizer.param_groups[0]
        group.update({k: v for k, v in options.items() if k in group and k not in IMPLEMENTATION})
        group.update({key: False for key in IMPLEMENTATION[1:] if key in group})
        if state or count is not None:
            optimizer.state[weight] = {
                key: copy.copy(each) if not torch.is_tensor(each) else each.clone()
                for key, each in state.items()
            }
            optimizer.state[weight] |= (
                {} if count is None else {"step": torch.tensor(count, device="cpu")}
            )
        optimizer.step()
        return {"weight": weight, **optimizer.state[weight]}

    return step


class Update:
    """Made before the step."""

    def __init__(
        self,
        optimizer: Any,
        names: dict[int, str],
        plain: Callable[..., Any] | None,
        has_ranks: bool,
    ) -> None:
        self._optimizer, self._plain = optimizer, plain
        self._weights: list[_Before] = []
        for group in optimizer.param_groups:
            for weight in group["params"]:
                gradient = None if weight.grad is None else local(weight.grad)
                if (
                    gradient is not None
                    and (values := local(weight)) is not None
                    and values.numel()
                ):
                    whole = None
                    if plain is not None:
                        state = dict(optimizer.state.get(weight, {}))
                        count = state.pop("step", group.get("step") if state else None)
                        whole = copy_of({"weight": values, "gradient": gradient, **state})
                        whole["count"] = None if count is None else float(count)
                    samples = _sample(values), _sample(gradient)
                    self._weights.append(
                        _Before(names.get(id(weight), ""), weight, group, samples, whole)
                    )
        self._hashes = self._hashed(lambda weight: weight) if has_ranks else []
        self._gradients = self._hashed(lambda weight: weight.grad) if has_ranks else []

    def _hashed(self, part: Callable[[Any], torch.Tensor]) -> list[str]:
        return [summarise(local(part(each.weight))).hash for each in self._weights]

    def replicas(self) -> dict[str, Any]:
        """What `merge` needs to tell whether ranks with the same weights have kept them so."""
        hashes = zip(
            self._weights, self._hashed(lambda weight: weight), self._gradients, strict=True
        )
        return {
            "weights_before": hashlib.sha256("".join(self._hashes).encode()).hexdigest()[:24],
            "weights_after": [
                {
                    "name": each.name,
                    "module": each.name.rpartition(".")[0],
                    "hash": after,
                    "gradient": gradient,
                }
                for each, after, gradient in hashes
            ],
        }

    def _judged(self, before: _Before, whole: dict[str, Any]) -> Outcome:
        assert self._plain is not None
        formula = _step_of(self._plain, before.group)
        weight = local(before.weight).detach()
        state = {
            k: v
            for k, v in self._optimizer.state.get(before.weight, {}).items()
            if torch.is_tensor(v)
        }
        found = {"weight": weight} | {
            k: v for k, v in state.items() if k in whole and v.shape == weight.shape
        }
        problem = Problem(formula, whole, found, is_pointwise=True)
        problem.cancels_from = {name: name for name in found}
        problem.cuts = cuts_from_right(problem)
        return judge_problems([problem], is_builtin=False)

    def outcomes(self) -> Iterator[tuple[str, torch.Tensor, Outcome]]:
        """After the step: for the weights of which there is something to say, with their names."""
        for each in self._weights:
            weight = local(each.weight)
            outcome = Outcome() if each.whole is None else self._judged(each, each.whole)
            if each.group.get("lr") != 0 and (
                text := recipe.lost_update(each.samples[0], _sample(weight), each.samples[1])
            ):
                outcome.note("lost_update", f"{each.name.rpartition('.')[2] or 'a weight'}: {text}")
            if each.whole is not None or outcome.precision:
                yield each.name, weight, outcome
