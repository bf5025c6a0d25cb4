"""A data-parallel job on CPU, in which some ranks fail at step 3 in the way that is named."""

import ctypes
import os
import signal
import sys

import torch
import torch.distributed as dist


def explode():
    raise ValueError("the batch is empty")


FAILURES = {
    "raise": explode,
    "mismatch": lambda: torch.ones(2, 3) @ torch.ones(2, 3),
    "memory": lambda: torch.empty(1 << 50),
    "segfault": lambda: ctypes.string_at(0),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
}


def main():
    dist.init_process_group("gloo")
    for step in range(1, 6):
        loss = torch.tensor(1.0 / step)
        dist.all_reduce(loss)
        if dist.get_rank() == 0:
            print(f"step {step} loss {loss:.4f}")
        if step == 3 and str(dist.get_rank()) in sys.argv[2]:
            FAILURES[sys.argv[1]]()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
