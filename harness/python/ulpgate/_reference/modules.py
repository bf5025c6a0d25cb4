"""The parameters and buffers of a module, on the reference's side and on the kernel's."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ulpgate._watch.calls import nodes_behind

Tensors = dict[str, torch.Tensor]


def module_of(function: Any) -> torch.nn.Module | None:
    """Also through a partial, a bound method, a decorator or `torch.compile`."""
    while not isinstance(function, torch.nn.Module):
        if isinstance(function, functools.partial):
            function = function.func
        elif (
            function := getattr(function, "__self__", getattr(function, "__wrapped__", None))
        ) is None:
            return None
    return getattr(function, "_orig_mod", function)


def buffers_of(module: torch.nn.Module | None) -> Tensors:
    """Those of its state, and no caches."""
    if module is None:
        return {}
    return {
        f"{prefix}.{name}".lstrip("."): buffer
        for prefix, part in module.named_modules()
        for name, buffer in part.named_buffers(recurse=False)
        if name not in part._non_persistent_buffers_set
    }


@contextlib.contextmanager
def restoring(module: torch.nn.Module | None) -> Iterator[Tensors]:
    """Gives copies of its buffers, and puts them back at the end."""
    buffers = buffers_of(module)
    before = {name: each.detach().clone() for name, each in buffers.items()}
    try:
        yield before
    finally:
        for name, buffer in buffers.items():
            assert module is not None
            prefix, _, own = name.rpartition(".")
            setattr(module.get_submodule(prefix), own, buffer)
            buffer.data.copy_(before[name])


def leaves_behind(outputs: Iterable[Any], inputs: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors beside `inputs` that a backward pass from `outputs` gives a gradient."""
    nodes = nodes_behind(each.grad_fn for each in outputs if torch.is_tensor(each))
    leaves, known = (getattr(node, "variable", None) for node in nodes), set(map(id, inputs))
    return [leaf for leaf in leaves if torch.is_tensor(leaf) and id(leaf) not in known]


def named_parameters(function: Any, leaves: list[torch.Tensor]) -> Tensors:
    """By their names in the module, or in any that a function's closure holds."""
    cells = getattr(function, "__closure__", None) or ()
    owners = [module_of(function), *(cell.cell_contents for cell in cells)]
    names = {
        id(parameter): name
        for owner in reversed(owners)
        if isinstance(owner, torch.nn.Module)
        for name, parameter in owner.named_parameters()
    }
    found = {}
    for number, leaf in enumerate(leaves):
        name = names.get(id(leaf), "")
        found[name if name and name not in found else f"parameter{number}"] = leaf
    return found


def counterparts(wanted: Tensors, kernel: Any, leaves: list[torch.Tensor]) -> Tensors:
    """The kernel's tensor for each parameter: the same one, one of that name, or an equal one."""
    module = module_of(kernel)
    by_name = dict(module.named_parameters()) if module is not None else {}
    found, free = {}, list(leaves)

    def is_equal(a: torch.Tensor, b: torch.Tensor) -> bool:
        return bool(a.shape == b.shape and torch.equal(a.detach().to(b), b.detach()))

    for name, parameter in wanted.items():
        own = next((each for each in leaves if each is parameter), by_name.get(name))
        if own is not None and own.shape == parameter.shape and own.requires_grad:
            found[name] = own
            free = [each for each in free if each is not own]
    for name, parameter in wanted.items():
        equal = [each for each in free if name not in found and is_equal(parameter, each)]
        # New norms all have weights of one, so the order in the graph tells equal ones apart.
        if equal:
            found[name] = equal[0]
            free = [each for each in free if each is not equal[0]]
    return found
