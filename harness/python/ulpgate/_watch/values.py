"""The tensors within a module's arguments and results, and the names of modules."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

#: The attributes in which PyTorch's wrappers keep a module.
WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
DATA_PARALLEL = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)


def local(tensor: torch.Tensor) -> torch.Tensor | None:
    """This rank's values of it. None if it has no plain ones."""
    tensor = getattr(tensor, "_local_tensor", tensor)
    if hasattr(tensor, "trigger_wait"):  # the result of a collective that may still run
        tensor = tensor.trigger_wait()
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    is_plain = not torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    if not (is_dense and is_plain) or tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        return None
    is_freed = tensor.numel() and not tensor.untyped_storage().nbytes()
    return None if is_freed else tensor


def _members(value: Any) -> dict[Any, Any]:
    if isinstance(value, (tuple, list)):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dict(getattr(value, "__dict__", {}))
    return {}


def tensors_in(value: Any, path: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor) and local(value) is not None:
        yield path, value
    for key, member in _members(value).items():
        yield from tensors_in(member, f"{path}[{key}]")


def replaced(value: Any, path: str, new: dict[str, torch.Tensor]) -> Any:
    """With other tensors at some paths. What holds none of them stays the same object."""
    if path in new:
        return new[path]
    members = _members(value)
    changed = {key: replaced(member, f"{path}[{key}]", new) for key, member in members.items()}
    if all(changed[key] is members[key] for key in members):
        return value
    if isinstance(value, (tuple, list)):
        return getattr(value, "_make", type(value))(changed.values())
    value = copy.copy(value)
    for key, member in changed.items():
        (value if isinstance(value, dict) else vars(value))[key] = member
    return value


@functools.lru_cache(maxsize=1024)
def _parameters_of(forward: Callable[..., Any]) -> tuple[str, ...]:
    try:
        parameters = list(inspect.signature(forward).parameters.values())[1:]
    except (TypeError, ValueError):
        return ()
    return tuple(each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD)


def positional_names(module: torch.nn.Module, count: int) -> list[str]:
    forward = inspect.getattr_static(type(module), "forward")
    names = _parameters_of(forward) if inspect.isfunction(forward) else ()
    return [names[place] if place < len(names) else f"args[{place}]" for place in range(count)]


def inputs_of(module: torch.nn.Module, args: Any, kwargs: Any) -> dict[str, torch.Tensor]:
    named = dict(zip(positional_names(module, len(args)), args, strict=False)) | kwargs
    return {path: each for name, value in named.items() for path, each in tensors_in(value, name)}


def outputs_of(module: torch.nn.Module, result: Any) -> dict[str, torch.Tensor]:
    """Also what it leaves in its attributes: an auxiliary loss, or running statistics."""
    outputs = dict(tensors_in(result, "out"))
    for name, value in (*vars(module).items(), *module._buffers.items()):
        is_tensor = isinstance(value, torch.Tensor) and name not in ("weight", "bias")
        if is_tensor and (value.grad_fn or (module.training and name.startswith("running_"))):
            outputs.update(tensors_in(value, f"self.{name}"))
    return outputs


def settings_of(owner: dict[str, Any]) -> dict[str, float]:
    """The numbers among some attributes, such as an epsilon."""
    found = {}
    for name, value in owner.items():
        if isinstance(value, tuple) and all(isinstance(each, float) for each in value):
            found.update({f"{name}[{place}]": each for place, each in enumerate(value)})
        elif isinstance(value, (int, float)) and abs(value) < 1e300 and not name.startswith("_"):
            found[name] = float(value)
    return found


def inner_module(module: torch.nn.Module) -> torch.nn.Module | None:
    """What it wraps, if it is one of PyTorch's wrappers."""
    names = ("module",) if isinstance(module, DATA_PARALLEL) else WRAPPED
    return next((module._modules[name] for name in names if name in module._modules), None)


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    while (inner := inner_module(module)) is not None:
        module = inner
    return module


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def plain_names(module: torch.nn.Module, name: str = "") -> dict[torch.nn.Module, str]:
    """Those of `named_modules()` if nothing were wrapped. Wrappers have none."""
    module = unwrapped(module)
    names = {module: name}
    for own, child in module.named_children():
        for each, full in plain_names(child, joined(name, own)).items():
            names.setdefault(each, full)
    return names
