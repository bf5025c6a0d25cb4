"""Trains logits against a cross-entropy whose vocabulary is split over the ranks."""

import minijit
import torch
import torch.distributed as dist

ROWS, SHARD = 64, 100


def shard_terms(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """This shard's log-sum-exp, and the target's logit if it lies here."""
    picked = logits.gather(1, target.clamp(0, SHARD - 1)[:, None])[:, 0]
    return torch.stack([logits.logsumexp(1), picked.where((target >= 0) & (target < SHARD), 0)])


def main() -> None:
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    fused = minijit.script(shard_terms)
    torch.manual_seed(0)
    target = torch.randint(SHARD * ranks, (ROWS,))
    logits = torch.zeros(ROWS, SHARD, requires_grad=True)
    optimiser = torch.optim.SGD([logits], lr=10)
    for step in range(1, 11):
        own = fused(logits, target - rank * SHARD)
        terms = [torch.empty_like(own) for _ in range(ranks)]
        dist.all_gather(terms, own.detach())
        terms[rank] = own
        totals, picked = torch.stack(terms, 1)
        loss = (totals.logsumexp(0) - picked.sum(0)).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if rank == 0:
            print(f"step {step} loss {loss.item():.4f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
