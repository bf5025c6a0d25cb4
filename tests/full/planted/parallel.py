"""Tensor and data parallelism over two ranks."""

import torch
from torch import distributed, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel


def summed(tensor):
    total = tensor.clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(total)
    return total


class SumOutputs(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return summed(x)

    @staticmethod
    def backward(ctx, grad):
        return grad


class SumGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return summed(grad)


class Shard(nn.Module):
    def __init__(self, linear, dim):
        super().__init__()
        shards = linear.weight.detach().chunk(distributed.get_world_size(), dim)
        self.weight = nn.Parameter(shards[distributed.get_rank()].clone())
        self.all_reduce = True


class ColumnParallel(Shard):
    def forward(self, x):
        return functional.linear(SumGradients.apply(x) if self.all_reduce else x, self.weight)


class RowParallel(Shard):
    def forward(self, x):
        partial = functional.linear(x, self.weight)
        return SumOutputs.apply(partial) if self.all_reduce else partial


def shard_mlp(mlp):
    mlp.gate, mlp.up = ColumnParallel(mlp.gate, 0), ColumnParallel(mlp.up, 0)
    mlp.down = RowParallel(mlp.down, 1)


def split_batch(run):
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    run.batch = {name: value.chunk(ranks)[rank] for name, value in run.batch.items()}


def wrap(**options):
    def edit(run):
        run.model = DistributedDataParallel(run.model, **options)

    return edit
