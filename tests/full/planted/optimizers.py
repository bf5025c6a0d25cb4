"""Optimisers and gradient clipping, right and wrong."""

import torch
from torch import nn

from .layers import RMSNorm


def trainable(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def sgd(model, **options):
    return torch.optim.SGD(trainable(model), lr=0.02, momentum=0.9, **options)


def adamw(model, **options):
    return torch.optim.AdamW(trainable(model), lr=1e-3, eps=1e-6, **options)


def adamw_sparing_norms(model):
    """Tells norms by their class, so a norm of another class is decayed."""
    spared = {id(module.weight) for module in model.modules() if isinstance(module, RMSNorm)}
    groups = [
        {"params": [p for p in trainable(model) if id(p) not in spared], "weight_decay": 0.1},
        {"params": [p for p in trainable(model) if id(p) in spared], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=1e-3, eps=1e-6)


class FoldedAdamW(torch.optim.Optimizer):
    """AdamW with both bias corrections folded into the step size."""

    def __init__(self, groups):
        defaults = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-6, "weight_decay": 0.01}
        super().__init__(groups, {**defaults, "fold_epsilon": True})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self.update(parameter, group)

    def update(self, parameter, group):
        state, grad = self.state[parameter], parameter.grad
        if not state:
            state.update(step=0, exp_avg=torch.zeros_like(grad), exp_avg_sq=torch.zeros_like(grad))
        first, second = group["betas"]
        state["step"] += 1
        state["exp_avg"].mul_(first).add_(grad, alpha=1 - first)
        state["exp_avg_sq"].mul_(second).add_(grad.square(), alpha=1 - second)
        correction = (1 - second ** state["step"]) ** 0.5
        epsilon = group["eps"] * (correction if group["fold_epsilon"] else 1)
        size = group["lr"] * correction / (1 - first ** state["step"])
        direction = state["exp_avg"] / (state["exp_avg_sq"].sqrt() + epsilon)
        parameter.sub_(size * direction + group["lr"] * group["weight_decay"] * parameter)


def folded_adamw(model):
    return FoldedAdamW(trainable(model))


def uncorrected_epsilon(module):
    def optimizer(model):
        wrong = list(model.get_submodule(module).parameters())
        rest = [p for p in trainable(model) if not any(p is other for other in wrong)]
        return FoldedAdamW([{"params": rest}, {"params": wrong, "fold_epsilon": False}])

    def edit(run):
        run.optimizer = optimizer

    return edit


def clip(parameters):
    nn.utils.clip_grad_norm_(parameters, 0.25)


def clip_flattened(parameters):
    grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
    norm = torch.cat([grad.flatten() for grad in grads]).square().sum().sqrt()
    torch._foreach_mul_(grads, (0.25 / (norm + 1e-6)).clamp(max=1))
