"""PyTorch's operations as problems: which are judged, and by what formula."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp import decomposition_table

from ulpgate._audit import recurrent
from ulpgate._audit.problems import Problem, Tensors, as_reals, cuts_from_left, cuts_from_right
from ulpgate._reference import optimisers
from ulpgate._reference.decompositions import DECOMPOSITIONS, wide
from ulpgate._reference.dtypes import is_continuous
from ulpgate._reference.operations import KINDS
from ulpgate._reference.tape import Kind, leaves, mapped
from ulpgate._reference.tracing import written_arguments
from ulpgate._watch.state import uses_tf32

Arguments = dict[str, Any]


def words(text: str) -> set[str]:
    return set(text.split())


#: These copy, choose, count or prepare, and round nothing.
NO_ARITHMETIC = words(
    """_amp_update_scale _assert_async _chunk_cat _cudnn_rnn_flatten_weight _efficientzerotensor
    _pin_memory _to_dense _unique2 _unsafe_view adaptive_max_pool2d aminmax as_strided_scatter
    channel_shuffle cummax cummin diag_embed diagonal_backward diagonal_scatter hardtanh
    hardtanh_backward histc im2col kthvalue lift_fresh max_pool2d_with_indices
    max_pool3d_with_indices median nan_to_num pixel_shuffle pixel_unshuffle record_stream
    reflection_pad1d reflection_pad2d repeat_interleave replication_pad1d replication_pad2d resize
    set split_with_sizes_copy take threshold threshold_backward unsafe_split upsample_nearest1d
    upsample_nearest2d upsample_nearest3d"""
)
EXACT_KINDS = (Kind.move, Kind.cast, Kind.factory, Kind.decision, Kind.mask, Kind.item)
#: Their result may be far smaller than their first argument, whose rounding it then carries.
CANCELLING = words(
    """add sub rsub lerp addcmul addcdiv elu gelu gelu_backward sigmoid_backward silu_backward
    tanh_backward"""
)
POINTWISE = CANCELLING | {"native_dropout", "native_dropout_backward", "silu"}
ALONG_ROWS = {"_softmax", "_log_softmax", "_safe_softmax"}
ALONG_ROWS |= {"_softmax_backward_data", "_log_softmax_backward_data"}
FACTORS = {"mm": ("self", "mat2"), "addmm": ("mat1", "mat2")}
BATCHED_FACTORS = {"bmm": "self", "baddbmm": "batch1"}
STATISTICS = ["running_mean", "running_var"]


def name_of(func: Any) -> str:
    return str(func.overloadpacket.__name__.removesuffix("_"))


@functools.cache
def has_arithmetic(func: Any) -> bool:
    name = name_of(func).removeprefix("_foreach_")
    is_random = torch.Tag.nondeterministic_seeded in func.tags
    is_random &= not any(word in name for word in ("attention", "native_dropout", "rnn"))
    is_view = func.is_view or torch.Tag.inplace_view in func.tags
    return not (is_view or is_random or name in NO_ARITHMETIC or KINDS.get(name) in EXACT_KINDS)


def bound(func: Any, args: Any, kwargs: Arguments) -> Arguments:
    """By name, with the defaults."""
    return {
        each.name: args[place] if place < len(args) else kwargs.get(each.name, each.default_value)
        for place, each in enumerate(func._schema.arguments)
    }


@functools.cache
def written_by(func: Any) -> list[str]:
    if "batch_norm" in func.name() and "backward" not in func.name():
        return [each.name for each in func._schema.arguments if each.name in STATISTICS]
    return written_arguments(func)


def is_judged(tensor: Any) -> bool:
    return torch.is_tensor(tensor) and is_continuous(tensor.dtype) and tensor.numel() > 0


def _named(func: Any, result: Any, arguments: Arguments) -> dict[str, Any]:
    """What it returns, but for its own arguments, and what it has changed."""
    returns = func._schema.returns
    results = [result] if len(returns) == 1 else list(result or ())
    names = [
        each.name or (f"out[{n}]" if len(returns) > 1 else "out") for n, each in enumerate(returns)
    ]
    found = {
        n: each for n, each, r in zip(names, results, returns, strict=False) if not r.alias_info
    }
    return found | {name: arguments[name] for name in written_by(func)}


def _spelled_out(func: Any, *args: Any, **kwargs: Any) -> Any:
    """In terms of simpler operations where there are such, so as not to ask the kernel itself."""
    result = optimisers.spelled_out(func.overloadpacket.__name__, list(args), kwargs)
    is_simple = name_of(func) in KINDS or (written_by(func) and "batch_norm" not in func.name())
    for table, key in (
        () if is_simple else ((DECOMPOSITIONS, func.name()), (decomposition_table, func))
    ):
        if result is NotImplemented and key in table:
            result = table[key](*args, **kwargs)
    return func(*args, **kwargs) if result is NotImplemented else result


def _formula_of(func: Any, listed: list[str]) -> Callable[..., Tensors]:
    """The arguments that are `listed` come as the one member of their list."""

    def formula(**arguments: Any) -> Tensors:
        given = {name: [each] if name in listed else each for name, each in arguments.items()}
        schema = func._schema.arguments
        args = [given[each.name] for each in schema if not each.kwarg_only]
        kwargs = {each.name: given[each.name] for each in schema if each.kwarg_only}
        results = _named(func, _spelled_out(func, *args, **kwargs), given)
        return {
            n: each[0] if isinstance(each, list) and each else each for n, each in results.items()
        }

    return formula


def _dropped(input: torch.Tensor, kept: torch.Tensor, p: float) -> Tensors:
    return {"out": (wide(input) * kept * (1 / (1 - p) if p < 1 else 0)).to(input.dtype)}


def _unscaled(self: torch.Tensor, inv_scale: torch.Tensor) -> Tensors:
    return {"self": (wide(self) * inv_scale.reshape(())).to(self.dtype)}


def _longest_sum(name: str, arguments: Arguments, found: Tensors) -> int:
    if name in FACTORS or name in BATCHED_FACTORS:
        return int(arguments[BATCHED_FACTORS.get(name) or FACTORS[name][0]].shape[-1])
    if name in ALONG_ROWS:
        first = next(iter(found.values()))
        return int(first.shape[arguments["dim"]]) if first.ndim else 1
    if name.startswith("convolution"):
        return int(arguments["weight"][0].numel())
    largest = max(each.numel() for each in leaves(arguments, torch.Tensor))
    return int(max(largest // min(each.numel() for each in found.values()), 1))


def _shaped(name: str, problem: Problem) -> Problem:
    """With the ways to cut it, and what else its kind of operation has."""
    arguments, first = problem.arguments, next(iter(problem.found.values()))
    if any(each.is_complex() for each in problem.found.values()):
        # The error of each part is relative to the whole number.
        problem.found = mapped(as_reals, problem.found)
        problem.is_pointwise = False
        return problem
    if problem.is_pointwise:
        problem.cuts = cuts_from_right(problem)
        if name in CANCELLING or name.startswith("_fused_"):
            start = next(iter(arguments))
            problem.cancels_from = {
                n: n if n in arguments and n != "out" else start for n in problem.found
            }
        return problem
    problem.terms = _longest_sum(name, arguments, problem.found)
    out = {f"found {each}": 0 for each in problem.found}
    if name in FACTORS:
        left, right = FACTORS[name]
        by_rows = first.shape[0] > first.shape[1]
        axis = -2 if by_rows else -1
        bias = {"self": axis} if name == "addmm" and arguments["self"].ndim >= -axis else {}
        problem.cuts = [dict.fromkeys([left if by_rows else right, *out], axis) | bias]
    elif name in BATCHED_FACTORS:
        problem.cuts = cuts_from_left(problem, [0], 3)
    elif name in ALONG_ROWS and first.ndim:
        others = [axis for axis in range(first.ndim) if axis != arguments["dim"] % first.ndim]
        problem.cuts = cuts_from_left(problem, others, first.ndim)
    elif name in ("native_layer_norm", "_fused_rms_norm"):
        rows = range(first.ndim - len(arguments["normalized_shape"]))
        problem.cuts = cuts_from_left(problem, rows, first.ndim)
    elif name == "convolution":
        problem.cuts = [out | {"input": 0}]
    is_product = name in FACTORS or name in BATCHED_FACTORS or name.startswith("convolution")
    if is_product and first.is_cuda and uses_tf32(name.startswith("convolution")):
        problem.allows = ("tf32",)
    if name == "_scaled_mm":
        problem.allows = ("fp8_accumulator",)
    return problem


def _for_any_dtype(name: str, arguments: Arguments, is_pointwise: bool) -> Arguments:
    """Some arguments mean another thing in fp64."""
    if name == "_fused_rms_norm" and arguments["eps"] is None:
        return arguments | {"eps": torch.finfo(wide(arguments["input"]).dtype).eps}
    tensors = list(leaves(arguments, torch.Tensor))
    if is_pointwise and not any(is_continuous(each.dtype) for each in tensors):
        return {
            key: each.double() if torch.is_tensor(each) else each for key, each in arguments.items()
        }
    if arguments.get("half_to_float"):
        return arguments | {"half_to_float": False, "self": arguments["self"].float()}
    return arguments


def problems_of(func: Any, before: Arguments, after: Arguments, result: Any) -> Iterator[Problem]:
    """`before` and `after` are its arguments. An operation on lists has one for each member."""
    name, written = name_of(func), written_by(func)
    found = _named(func, result, after)
    if name == "native_dropout":
        arguments = {
            "input": before["input"],
            "kept": result[1],
            "p": before["p"] * (before["train"] is not False),
        }
        yield _shaped(name, Problem(_dropped, arguments, {"out": result[0]}, is_pointwise=True))
    elif name == "_amp_foreach_non_finite_check_and_unscale":
        for old, new in zip(before["self"], after["self"], strict=True):
            arguments = {"self": old, "inv_scale": before["inv_scale"].reshape(())}
            yield _shaped(name, Problem(_unscaled, arguments, {"self": new}, is_pointwise=True))
    elif name in recurrent.OPERATIONS:
        yield recurrent.problem_of(name, before, result)
    elif name.startswith(("_foreach_", "_fused_ada", "_fused_sgd")):
        listed = [key for key, each in before.items() if isinstance(each, list | tuple) and each]
        for place in range(len(before["self"])):
            arguments = before | {key: before[key][place] for key in listed}
            if torch.is_tensor(arguments.get("scalars")):
                arguments["scalars"] = arguments["scalars"][place : place + 1]
            own = {
                key: each[place] for key, each in found.items() if each and is_judged(each[place])
            }
            if own:
                problem = Problem(_formula_of(func, listed), arguments, own, written)
                problem.is_pointwise = name not in ("_foreach_norm", "_foreach_powsum")
                yield _shaped(name.removeprefix("_foreach_"), problem)
    elif found := {key: each for key, each in found.items() if is_judged(each)}:
        is_pointwise = torch.Tag.pointwise in func.tags or name in POINTWISE
        arguments = _for_any_dtype(name, before, is_pointwise)
        problem = Problem(
            _formula_of(func, []), arguments, found, written, is_pointwise=is_pointwise
        )
        yield _shaped(name, problem)
