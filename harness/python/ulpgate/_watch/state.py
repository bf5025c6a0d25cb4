"""PyTorch's global state, as far as it decides what a call gives."""

from __future__ import annotations

import torch


def random_state() -> list[torch.Tensor]:
    on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return [torch.get_rng_state(), *on_gpu]


def set_random_state(state: list[torch.Tensor]) -> None:
    for restore, each in zip((torch.set_rng_state, torch.cuda.set_rng_state), state, strict=False):
        restore(each)


def has_real_tensors() -> bool:
    """It has not while PyTorch transforms, traces or captures the code."""
    return not (
        torch._C._functorch.peek_interpreter_stack() is not None
        or torch._C._get_tracing_state()
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def uses_tf32(is_convolution: bool) -> bool:
    backend = torch.backends.cudnn if is_convolution else torch.backends.cuda.matmul
    setting = getattr(getattr(backend, "conv", backend), "fp32_precision", "none")
    return bool(backend.allow_tf32 if setting == "none" else setting == "tf32")


def rank_and_ranks() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def autocast_state() -> dict[str, torch.dtype]:
    devices = [device for device in ("cuda", "cpu") if torch.is_autocast_enabled(device)]
    return {device: torch.get_autocast_dtype(device) for device in devices}
