"""Stress values, made from the given ones.

Each family keeps what a kernel may count on: masks stay masks, values that are equal within a row
stay equal, and a tensor with many zeros keeps them.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import torch

from ulpgate._reference.arguments import Arguments, Tensors, laid_out_as

#: From fp64 values, and the place of their input among the real ones.
Family = Callable[[torch.Tensor, int], torch.Tensor]
#: With more real inputs than this, several share each case.
MAX_GROUPS = 6
#: In units of the RMS: as large as leaves some digits for the spread.
LARGE_OFFSETS = {torch.bfloat16: 2.0**5, torch.float16: 2.0**7}


def _rms(values: torch.Tensor) -> torch.Tensor:
    return values[values != 0].square().mean().sqrt().nan_to_num(1.0)


def _rows(values: torch.Tensor) -> torch.Tensor:
    return values.reshape(-1, values.shape[-1] if values.ndim else 1).clone()


def scaled(factor: float) -> Family:
    """Powers of two change no digit."""
    return lambda values, _: values * factor


def offset(first: float, others: float | None = None) -> Family:
    def moved(values: torch.Tensor, place: int) -> torch.Tensor:
        amount = _rms(values) * (others if place and others is not None else first)
        is_sparse = (values == 0).double().mean() > 0.1
        if amount < 0 and (values >= 0).all():
            return values
        return (values + amount).where((values != 0) | ~is_sparse, 0)

    return moved


def _zero_rows(values: torch.Tensor, _: int) -> torch.Tensor:
    rows = _rows(values)
    if (values > 0).all() or values.numel() < 2:
        return values
    if len(rows) > 1:
        rows[len(rows) // 2] = 0
    else:
        rows[rows == rows[0, rows.shape[1] // 2]] = 0
    return rows.view(values.shape)


def _constant_rows(values: torch.Tensor, _: int) -> torch.Tensor:
    rows = _rows(values)
    if len(rows) > 1:
        rows[1::3] = rows[1::3, :1].clone()
    return rows.view(values.shape)


def _outliers(values: torch.Tensor, place: int) -> torch.Tensor:
    rows = _rows(values)
    width = rows.shape[1]
    is_chosen = (rows == rows[:, (3 + place) % width, None]) | (rows == rows[:, -1:]) & (place == 0)
    return rows.where(~is_chosen, rows * (16 if place else 128)).view(values.shape)


def _wide_range(values: torch.Tensor, place: int) -> torch.Tensor:
    rows = _rows(values)
    if place or len(rows) == 1:
        return values * (values / _rms(values)).square()
    return (rows * torch.linspace(-18, 4, len(rows)).round().exp2()[:, None]).view(values.shape)


def _near(epsilon: float) -> Family:
    """For one that is too small for the other cases. It may stand beside a norm, or its square."""

    def changed(values: torch.Tensor, _: int) -> torch.Tensor:
        rows, power = _rows(values / _rms(values).log2().round().exp2()), math.log2(epsilon)
        powers = torch.linspace(power - 4, power / 2 + 1, len(rows)).round().clamp(min=-56)
        return (rows * powers.exp2()[:, None]).view(values.shape)

    return changed


def _cancelling(values: torch.Tensor, place: int) -> torch.Tensor:
    """Sums over the rows get large on the way, and end small."""
    if values.ndim < 2 or (values >= 0).all():
        return values
    signs = torch.where(torch.arange(values.shape[-2]) < values.shape[-2] / 2, 1.0, -1.0)
    return values + 8 * _rms(values) * signs[:, None] if place else values / 8


def _has_copies(rows: torch.Tensor) -> bool:
    return bool(2 * len(rows.sum(0).unique()) <= rows.shape[1] or rows.shape[1] < 2)


def _cancelling_in_rows(last: int) -> Family:
    """Likewise along the rows of the `last` input. The others are mostly positive."""

    def changed(values: torch.Tensor, place: int) -> torch.Tensor:
        # Columns that are copies of each other must stay so.
        if place < last or (values >= 0).all() or _has_copies(_rows(values)):
            return offset(1)(values, place)
        signs = torch.where(torch.arange(values.shape[-1]) < values.shape[-1] / 2, 1.0, -1.0)
        return values / 8 + _rms(values) * signs

    return changed


def _signed(values: torch.Tensor, _: int) -> torch.Tensor:
    """For values that are all positive. The reference says whether others are in its domain."""
    return (values - values.mean()) * 2 if (values > 0).all() and values.numel() > 8 else values


def _is_fixed(values: torch.Tensor) -> bool:
    """A mask of zeros and ones, a count, or a position."""
    return bool(
        values.numel() == 0
        or (
            values.any()
            and not values.frac().any()
            and values.abs().max() <= 2**24
            and (values >= 0).all()
        )
    )


def changed_by(family: Family, arguments: Arguments, names: list[str]) -> Tensors | None:
    """Nothing if a value overflows, or none changes."""
    found = {}
    for name in names:
        given = arguments.tensors[name]
        values, limits = given.detach().cpu().double(), torch.finfo(given.dtype)
        # The lowest value stands for a mask.
        is_kept = ~values.isfinite() | (values <= limits.min)
        plain = values.masked_fill(is_kept, 0)
        if _is_fixed(plain) or (is_kept.any() and not plain.any()):
            continue
        new = family(plain, arguments.reals.index(name))
        if given.itemsize == 1:
            new = new.clamp(limits.min, limits.max)
        elif not new.to(given.dtype).isfinite().all():
            return None
        if not torch.equal(new, plain):
            found[name] = laid_out_as(given, values.where(is_kept, new).to(given))
    return found or None


def families(
    arguments: Arguments, epsilons: Sequence[float]
) -> Iterator[tuple[str, Family, list[str]]]:
    """The name of each case, its family, and the inputs that it changes."""
    reals = arguments.reals
    groups = [reals[:1]] + [reals[start :: MAX_GROUPS - 1] for start in range(1, MAX_GROUPS)]
    labelled = {names[0].replace(".", "_"): names for names in groups[1:] if names}
    for label, names in ({"first": groups[0]} | labelled).items() if reals else ():
        dtype = arguments.tensors[names[0]].dtype
        yield f"{label}_small", scaled(2.0**-10), names
        yield f"{label}_large", scaled(2.0**8), names
        yield f"{label}_offset", offset(LARGE_OFFSETS.get(dtype, 2.0**10)), names
        yield f"{label}_signed", _signed, names
        if dtype != torch.float16:
            yield f"{label}_huge", scaled(2.0**18), names
    yield "all_small", scaled(2.0**-10), reals
    yield "all_large", scaled(2.0**3), reals
    yield "all_tiny", scaled(2.0**-20), reals
    if epsilons:
        yield "near_epsilon", _near(min(epsilons)), reals[:1]
    yield "all_offset", offset(4), reals
    if len(reals) > 1:
        yield "opposed", offset(48, -48), reals[:2]
    yield "zero_rows", _zero_rows, reals
    yield "constant_rows", _constant_rows, reals
    yield "outliers", _outliers, reals
    yield "wide_range", _wide_range, reals
    if len(reals) > 1:
        yield "cancelling", _cancelling, [reals[0], reals[-1]]
    yield "cancelling_in_rows", _cancelling_in_rows(len(reals) - 1), reals


def other_value(value: float) -> float:
    """For a real argument. It is far from any 16-bit number, and an epsilon grows to matter."""
    fraction, exponent = math.frexp(value * (1400 if abs(value) < 1e-4 else 0.7))
    return float(f"{math.ldexp((round(fraction * 256) + 0.44) / 256, exponent):.6g}")
