"""Index arithmetic for tiles and blocks."""

import torch


def round_down(size, tile):
    return size // tile * tile


def round_up(size, tile):
    return round_down(size + tile - 1, tile)


def indices(tensor, dim):
    return torch.arange(tensor.shape[dim], device=tensor.device)


def in_tail(tensor, dim, tile):
    """Mark the indices along `dim` in a partial tile that follows at least one whole tile."""
    whole = round_down(tensor.shape[dim], tile)
    return (indices(tensor, dim) >= whole) & (whole > 0)


def block_shape(block, shape):
    """Replace each -1 in `block` with the whole dimension."""
    return [whole if size == -1 else size for size, whole in zip(block, shape, strict=True)]


def spread(scale, block, values):
    """Give each element of `values` its block's scale."""
    rows, columns = block
    return scale[indices(values, 0) // rows][:, indices(values, 1) // columns]
