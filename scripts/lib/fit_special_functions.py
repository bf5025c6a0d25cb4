"""Fits the tables of the simulator's special function unit to what an H100 gave.

    python fit_special_functions.py CORPUS > harness/ptx/numerics/special_function_tables.h

CORPUS holds simulator/hopper, whose FORMAT.md describes the captures. The model is that of
harness/ptx/numerics/interpolation.h. Least squares gives each segment's two slopes, which are
whole numbers. The unit truncates, so every result then bounds the segment's constant from both
sides. The fit fails unless one constant satisfies them all.
"""

import itertools
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Array = Any

OFFSET_BITS = 17
# The fit works in units of 2^-41, in which every term is a whole number.
ONE = 2**41
CONSTANT_STEP = ONE >> 26
BLOCK = 4096


@dataclass(frozen=True)
class Capture:
    """The results for 2^23 consecutive inputs, which span 2^index_bits segments."""

    name: str
    index_bits: int
    scale: float = 1  # takes a result to the table's value


@dataclass(frozen=True)
class Table:
    name: str
    comment: str
    captures: list[Capture]
    last_place: int = 1  # of the sum, where the unit drops bits before it normalises


@dataclass(frozen=True)
class Segment:
    """The constant, with the table's bias, is at least `low` and below `high`."""

    low: int
    high: int
    linear: int
    quadratic: int


TABLES = [
    Table("reciprocal", "1 / x on [1, 2)", [Capture("rcp_ftz_f32.3f800000", 7)]),
    Table(
        "rsqrt",
        "1 / sqrt(x) on [1, 2), then on [2, 4)",
        [Capture("rsqrt_ftz_f32.3f800000", 6), Capture("rsqrt_ftz_f32.40000000", 6)],
    ),
    Table(
        "sqrt",
        "sqrt(x) on [1, 2), then on [2, 4)",
        [Capture("sqrt_ftz_f32.3f800000", 6), Capture("sqrt_ftz_f32.40000000", 6)],
    ),
    Table("exp2", "2^x on [0, 1)", [Capture("ex2_ftz_f32.3f800000", 6, scale=0.5)]),
    Table("log2", "log2(x) on [1, 2)", [Capture("lg2_ftz_f32.3f800000", 6)], ONE >> 36),
    Table("sine", "sin(x) on a quarter of a turn", [Capture("sin_ftz_f32.turns00000000", 6)]),
    Table(
        "tanh",
        "tanh(x) on each binade from 2^-8 to 8",
        [
            Capture(f"tanh_f32.{(127 + exponent) << 23:08x}", bits)
            for exponent, bits in enumerate([0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 3], start=-8)
        ],
    ),
]


def truncated_squares() -> Array:
    """offset^2 / 2^19, without the partial products that are worth less than 1."""
    offset = np.arange(1 << OFFSET_BITS)
    total = np.zeros_like(offset)
    for i, j in itertools.combinations_with_replacement(range(OFFSET_BITS), 2):
        weight = i + j + (i != j) - 19
        if weight >= 0:
            total += (offset >> i & offset >> j & 1) << weight
    return total


SQUARES = truncated_squares()


def fit_segment(offset: Array, low: Array, high: Array) -> Segment:
    """The sum at each offset is at least `low` and below `high`."""
    square = 4 * SQUARES[offset]
    terms = np.stack([np.full_like(offset, 1 << OFFSET_BITS), offset, square], axis=1)
    middle = (low + high) / 2 - low[0]
    _, linear, quadratic = np.linalg.lstsq(terms.astype(float), middle, rcond=None)[0]
    # Where a function is nearly flat, its few steps mislead least squares by a unit or two.
    nearby = sorted(itertools.product(range(-3, 4), repeat=2), key=lambda d: d[0] ** 2 + d[1] ** 2)
    for more_linear, more_quadratic in nearby:
        slopes = round(linear) + more_linear, round(quadratic) + more_quadratic
        rest = slopes[0] * offset + slopes[1] * square
        segment = Segment(int((low - rest).max()), int((high - rest).min()), *slopes)
        if segment.low < segment.high:
            return segment
    raise ValueError("no parabola gives all the results of a segment")


def fit_capture(capture: Capture, last_place: int, folder: Path) -> Iterator[Segment]:
    packed = folder / f"captures/approx/table.{capture.name}.tab"
    subprocess.run([folder / "unpack", packed, folder / "table"], check=True)
    results = np.fromfile(folder / "table.u32", np.float32).reshape(1 << capture.index_bits, -1)
    is_stored = np.repeat(np.fromfile(folder / "table.stored", np.bool_), BLOCK)
    # The first result may be a special case, as 1 / 1 is.
    is_stored[0] = False
    offsets = np.arange(results.shape[1]) << OFFSET_BITS >> (23 - capture.index_bits)
    for row, stored in zip(results, is_stored.reshape(results.shape), strict=True):
        offset, first = np.unique(offsets[stored], return_index=True)
        values = row[stored][first]
        low = (values.astype(float) * capture.scale * ONE).astype(np.int64)
        step = (np.spacing(values).astype(float) * capture.scale * ONE).astype(np.int64)
        yield fit_segment(offset, low, low + np.maximum(step, last_place))


def common_bias(segments: list[Segment]) -> int:
    """The constants are multiples of 2^-26, but for one bias that the whole table shares."""
    for bias in range(CONSTANT_STEP):
        if all((bias - each.low) % CONSTANT_STEP < each.high - each.low for each in segments):
            return bias
    raise ValueError("the segments share no bias")


def table_source(table: Table, folder: Path) -> str:
    segments = [
        segment
        for capture in table.captures
        for segment in fit_capture(capture, table.last_place, folder)
    ]
    bias = common_bias(segments)
    rows = [
        f"{{{-((bias - each.low) // CONSTANT_STEP)}, {each.linear}, {each.quadratic}}},"
        for each in segments
    ]
    lines = ["    " + " ".join(rows[at : at + 3]) for at in range(0, len(rows), 3)]
    return "\n".join(
        [
            f"/// {table.comment}.",
            f"inline constexpr SegmentTable<{len(rows)}> {table.name}_table = {{{bias}, {{{{",
            *lines,
            "}}};",
        ]
    )


HEADER = """\
// Written by scripts/lib/fit_special_functions.py, from the results of an H100. Do not edit.
#pragma once

#include "harness/ptx/numerics/interpolation.h"

namespace ulpgate::ptx {{

// clang-format off
{tables}
// clang-format on

}}  // namespace ulpgate::ptx"""


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    hopper = Path(sys.argv[1]) / "simulator/hopper"
    with tempfile.TemporaryDirectory() as name, tarfile.open(hopper / "captures.tar.xz") as archive:
        folder = Path(name)
        archive.extractall(folder, filter="data")
        source = hopper / "programs/unpack.cpp"
        subprocess.run(["c++", "-std=c++17", "-O2", source, "-o", folder / "unpack"], check=True)
        print(HEADER.format(tables="\n\n".join(table_source(table, folder) for table in TABLES)))


if __name__ == "__main__":
    main()
