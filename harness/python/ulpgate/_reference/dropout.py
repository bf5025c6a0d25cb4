"""Whether a mask could have been drawn at random."""

import torch

#: A Gaussian exceeds this many deviations once in 10^9 draws.
DEVIATIONS = 6.11


def fault_of_mask(mask: torch.Tensor, rate: float) -> str:
    """Empty if it has none. `rate` is the share that should be kept."""
    kept, variance = (mask != 0).double(), rate * (1 - rate)
    count, total = kept.numel(), float(kept.sum())
    # The second term is for the skew of a rare event.
    if abs(total - count * rate) > DEVIATIONS * ((count * variance) ** 0.5 + 1):
        return f"it drops {1 - total / count:.2%} of the elements, and not {1 - rate:.2%}"
    for axis, size in enumerate(kept.shape if variance and count else ()):
        places = (kept - rate).movedim(axis, 0).reshape(size, -1)
        terms = places.shape[1]
        squares = places.sum(1).square() / (terms * variance)
        spread = ((2 + max(1 - 6 * variance, 0) / (terms * variance)) / size) ** 0.5
        if terms > 1 and float(squares.mean()) > 1 + DEVIATIONS * spread * (
            1 + DEVIATIONS * spread
        ):
            return f"its mask is not random: it is uneven along axis {axis}"
    return ""
