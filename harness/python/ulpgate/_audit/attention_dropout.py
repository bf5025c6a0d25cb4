"""The masks of the dropout within fused attention, which no back end returns."""

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ulpgate._watch.state import random_state, set_random_state

WORD = 0xFFFFFFFF
#: Philox4x32-10's, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
ROUNDS = 10


def _philox(seed: int, counters: torch.Tensor) -> torch.Tensor:
    """Four words for each counter of cuRAND's first subsequence."""
    words = [counters & WORD, counters >> 32, counters * 0, counters * 0]
    keys = [seed & WORD, seed >> 32 & WORD]
    for _ in range(ROUNDS):
        first, second = words[0] * MULTIPLIERS[0], words[2] * MULTIPLIERS[1]
        highs = first >> 32 & WORD, second >> 32 & WORD
        words = [
            highs[1] ^ words[1] ^ keys[0],
            second & WORD,
            highs[0] ^ words[3] ^ keys[1],
            first & WORD,
        ]
        keys = [key + step & WORD for key, step in zip(keys, KEY_STEPS, strict=True)]
    return torch.stack(words, -1)


def _of_efficient_attention(arguments: dict[str, Any], seed: Any, offset: Any) -> torch.Tensor:
    """It draws one uniform number for each score, in the order of the scores."""
    q, keys = arguments["query"], arguments["key"].shape[-2]
    kept = torch.empty(*q.shape[:-1], keys, dtype=torch.bool, device=q.device)
    start = int(offset)
    for part in kept.view(-1).split(1 << 22):
        counters = torch.arange(start // 4, (start + len(part) + 3) // 4, device=q.device)
        words = _philox(int(seed), counters).flatten()[start % 4 :][: len(part)]
        part.copy_(words.float() * 2.0**-32 + 2.0**-33 > arguments["dropout_p"])
        start += len(part)
    return kept


def _by_probing(func: Any, arguments: dict[str, Any], state: list[torch.Tensor]) -> torch.Tensor:
    """Runs the forward pass again from the generators' `state`, for a few keys at a time.

    With equal scores and values that are one-hot, each output shows one element of the mask.
    """
    q, v = arguments["query"], arguments["value"]
    keys, width, after = v.shape[-2], v.shape[-1], random_state()
    given = arguments | {"query": torch.zeros_like(q), "key": torch.zeros_like(arguments["key"])}
    if given.get("attn_bias") is not None:
        given["attn_bias"] = torch.zeros_like(given["attn_bias"])
    parts = []
    try:
        for start in range(0, keys, width):
            given["value"] = torch.zeros_like(v)
            given["value"][..., start : start + width, :].diagonal(0, -2, -1).fill_(1)
            set_random_state(state)
            parts.append(func(**given)[0] != 0)
    finally:
        set_random_state(after)
    return torch.cat(parts, -1)[..., :keys]


class DropoutMasks:
    def __init__(self) -> None:
        #: By the storage of its output: a forward pass, its other arguments, and the state before.
        self._forward = WeakIdKeyDictionary()

    def of(
        self, func: Any, arguments: dict[str, Any], result: Any, state: list[torch.Tensor]
    ) -> torch.Tensor:
        """Of a forward or a backward pass that has just run, from that state of the generators."""
        is_backward = "backward" in func.name()
        if "efficient" in func.name():
            given = arguments.get("philox_seed"), arguments.get("philox_offset")
            return _of_efficient_attention(arguments, *(given if is_backward else result[2:]))
        tensors = {key: arguments[key] for key in ("query", "key", "value")}
        storage = (arguments["out"] if is_backward else result[0]).untyped_storage()
        if not is_backward:
            self._forward[storage] = func, arguments | dict.fromkeys(tensors), state
        if storage not in self._forward:
            raise LookupError("its forward pass, which drew the mask of its dropout, was not seen")
        forward, options, state = self._forward[storage]
        return _by_probing(forward, options | tensors, state)
