"""One training step, in each precision."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from .optimizers import adamw, sgd

# The dtype of the weights, and that of autocast.
PRECISIONS = {
    "fp64": (torch.float64, None),
    "fp32": (torch.float32, None),
    "bf16": (torch.bfloat16, None),
    "fp16": (torch.float16, None),
    "autocast-bf16": (torch.float32, torch.bfloat16),
    "autocast-fp16": (torch.float32, torch.float16),
}


@dataclass
class Run:
    model: nn.Module
    batch: dict
    precision: str
    optimizer: Callable | None = None
    clip: Callable | None = None
    bypass_wrapper: bool = False

    def cast_weights(self):
        dtype, _ = PRECISIONS[self.precision]
        # Not model.to(), which would round the rotary frequencies as well.
        for tensor in self.model.state_dict(keep_vars=True).values():
            if tensor.is_floating_point():
                tensor.data = tensor.data.to(dtype)
        for name, value in self.batch.items():
            if torch.is_tensor(value) and value.is_floating_point():
                self.batch[name] = value.to(dtype)

    def make_step(self):
        _, autocast = PRECISIONS[self.precision]
        # Adam's second moment underflows in fp16.
        default = sgd if self.precision == "fp16" else adamw
        optimizer = (self.optimizer or default)(self.model)
        scaler = torch.amp.GradScaler("cpu", 256.0, enabled=autocast == torch.float16)
        forward = self.model.module if self.bypass_wrapper else self.model
        self.model.train()

        def step():
            with torch.autocast("cpu", autocast, enabled=autocast is not None):
                output = forward(**self.batch)
            loss = output if torch.is_tensor(output) else output.loss
            scaler.scale(loss).backward()
            if self.clip:
                scaler.unscale_(optimizer)
                self.clip(list(self.model.parameters()))
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            return loss.detach()

        return step
