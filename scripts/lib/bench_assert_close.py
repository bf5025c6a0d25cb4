"""The measurements of scripts/bench-assert-close: medians of nine, with both on every core."""

import os
from functools import partial

import torch
from bench_compare import ELEMENTS, median_seconds

import ulpgate


def main() -> None:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.manual_seed(0)
    for dtype, word in ((torch.float32, torch.int32), (torch.bfloat16, torch.int16)):
        expected = torch.randn(ELEMENTS).to(dtype)
        near = (expected.view(word) ^ torch.randint(2, (ELEMENTS,), dtype=word)).view(dtype)
        for title, actual in (("equal", expected.clone()), ("half differ by 1 ULP", near)):
            ours = median_seconds(partial(ulpgate.assert_close, actual, expected, ulp=1))
            theirs = median_seconds(partial(torch.testing.assert_close, actual, expected))
            times = f"{1e3 * ours:4.0f} ms against {1e3 * theirs:5.0f} ms"
            print(f"{dtype!s:<15} {title:<21}{times}: {theirs / ours:3.0f} times as fast")


if __name__ == "__main__":
    main()
