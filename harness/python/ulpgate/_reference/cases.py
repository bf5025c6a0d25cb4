"""The stress cases of a check against a reference."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch

from ulpgate._core import SetupError
from ulpgate._reference import values
from ulpgate._reference.arguments import Arguments
from ulpgate._reference.calls import Backward
from ulpgate._reference.sizes import Dimension, Limit, Maker, resized, sliced_dimensions

#: A case that grows keeps each of its tensors to this many elements.
MAX_GROWN = 1 << 18
#: It makes the arguments, or nothing.
Variant = Callable[[], Arguments | None]


@dataclass
class Case:
    name: str
    #: The first that the reference and the kernel take is used.
    variants: Sequence[Variant]
    backward: Backward | None
    #: What stays untested if the kernel raises on each. If this is empty, raising fails.
    if_refused: str = ""
    max_elements: int | None = None


@dataclass
class Suite:
    #: From a maker's choices. They are in the dtype and on the device of the check.
    make: Callable[..., Arguments]
    maker: Maker | None
    backward: Backward | None
    features: list[str]
    limits: dict[str, Limit] = field(default_factory=dict)
    varies_sizes: bool = True

    @functools.cached_property
    def given(self) -> Arguments:
        return self.make()

    @functools.cached_property
    def dimensions(self) -> list[Dimension]:
        def at_size(name: str) -> Callable[[int], Arguments]:
            return lambda size: self.make(**{name: size})

        if self.maker is None:
            found = sliced_dimensions(self.given)
        else:
            found = [
                Dimension(name, size, at_size(name)) for name, size in self.maker.sizes.items()
            ]
        if unknown := self.limits.keys() - {each.name for each in found}:
            listing = ", ".join(each.name for each in found) or "none"
            raise SetupError(
                f"limits= names {min(unknown)}, and the sizes that vary are: {listing}"
            )
        found = [dataclasses.replace(d, limit=self.limits.get(d.name, d.limit)) for d in found]
        return found if self.varies_sizes else []

    def last_rows(self) -> list[int]:
        """The sizes at which the end of the batch may run alone."""
        shape = next(iter(self.given.tensors.values())).shape
        sliced = [d for d in sliced_dimensions(self.given) if len(shape) > 1 and d.size == shape[0]]
        limits = [each.limit for each in self.dimensions if sliced and each.size == shape[0]]
        return (
            dataclasses.replace(sliced[0], limit=max(sliced[0].limit, *limits)).single()
            if limits
            else []
        )

    def _last_of_batch(self, count: int) -> Arguments:
        size = len(next(iter(self.given.tensors.values())))
        return resized(self.given, size, torch.arange(size - count, size))

    def of_sizes(self) -> Iterator[Case]:
        refusal = "" if self.maker else "it raises at other sizes of {}"
        if counts := self.last_rows():
            variants: list[Variant] = [functools.partial(self._last_of_batch, n) for n in counts]
            yield Case("last_row", variants, self.backward, "it raises on the end of a batch alone")
        for dimension in self.dimensions:
            sizes = {
                "odd": dimension.odd(),
                "long": [n for f in (16, 4, 2) for n in dimension.long(f)],
            }
            for kind, each in sizes.items():
                if variants := [functools.partial(self._at_size, dimension, n) for n in each]:
                    name, most = f"{dimension.name}_{kind}", MAX_GROWN if kind == "long" else None
                    yield Case(name, variants, self.backward, refusal.format(dimension.name), most)
        if self.maker is not None:
            sizes_only = [each for each in self.dimensions if each.size >= 8]
            square = {each.name: min(d.size for d in sizes_only) for each in sizes_only}
            if len({each.size for each in sizes_only}) > 1 and not self.limits:
                yield Case("square", [functools.partial(self.make, **square)], self.backward)

    def of_flags(self) -> Iterator[Case]:
        """With each flag turned: the given case, and those that show most at the edge of a mask."""
        for flag, value in self.maker.flags.items() if self.maker else ():
            make = functools.partial(self.make, **{flag: not value})
            turned, name = dataclasses.replace(self, make=make), f"{flag}_{not value}".lower()
            yield Case(name, [make], self.backward)
            with contextlib.suppress(SetupError):
                for case in [*turned.of_sizes(), *turned.of_values(turned.given)]:
                    if case.name.endswith(("_odd", "opposed", "cancelling")):
                        yield dataclasses.replace(case, name=f"{name}_{case.name}")

    def _at_size(self, dimension: Dimension, size: int) -> Arguments | None:
        """With an offset, since padding that counts as zeros shows best beside one."""
        largest = max(each.numel() for each in self.given.tensors.values())
        if size > dimension.size and largest * size > MAX_GROWN * dimension.size:
            return None
        arguments = dimension.resized(size)
        moved = values.changed_by(values.offset(1), arguments, arguments.reals[:1])
        return arguments.changed(moved or {})

    def of_values(self, base: Arguments, epsilons: Sequence[float] = ()) -> Iterator[Case]:
        def with_values(family: values.Family, names: list[str]) -> Arguments | None:
            changed = values.changed_by(family, base, names)
            return (changed and base.changed(changed)) or None

        for name, family, names in values.families(base, epsilons):
            yield Case(name, [functools.partial(with_values, family, names)], self.backward)
        for name, value in base.scalars.items():
            if value and abs(value) < 1e30:
                variant = functools.partial(base.changed, {name: values.other_value(value)})
                label = name.replace(".", "_")
                yield Case(
                    f"{label}_changed", [variant], self.backward, f"it raises on another {name}"
                )
        if self.backward is not None:
            is_fp16 = any(each.dtype == torch.float16 for each in base.tensors.values())
            small = dataclasses.replace(self.backward, scale=2.0**-6 if is_fp16 else 2.0**-20)
            yield Case("grad_small", [lambda: base], small)
            yield Case(
                "grad_of_sum", [lambda: base], dataclasses.replace(self.backward, is_of_sum=True)
            )
        if {"strided", "any_strides"} & set(self.features):
            yield Case("padded_rows", [functools.partial(_with_strides, base, 1)], self.backward)
        if "any_strides" in self.features:
            yield Case("stepped", [functools.partial(_with_strides, base, 2)], self.backward)


def _with_strides(arguments: Arguments, step: int) -> Arguments:
    """With gaps after each row, and `step` between its elements."""
    changed = {}
    for name in arguments.reals:
        if (tensor := arguments.tensors[name]).ndim > 2 - step:
            room = tensor.new_zeros(*tensor.shape[:-1], tensor.shape[-1] * step + 16)
            changed[name] = room[..., : tensor.shape[-1] * step : step].copy_(tensor.detach())
    return arguments.changed(changed)
