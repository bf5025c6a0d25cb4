"""The fused projection and cross entropy, and its faults."""

import torch
from torch.nn.functional import pad

from .fault import Kernel, fault
from .tiles import round_up

TOKENS_PER_CHUNK = 128


class LinearCrossEntropy(Kernel):
    op = "linear_cross_entropy"

    def run(self, x, weight, target, *, ignore_index, label_smoothing, reduction):
        x = x.float()
        weight = weight.float()
        counted = target != ignore_index
        logits = x @ weight.T
        peak = logits.detach().amax(-1, keepdim=True)
        chosen = logits.gather(-1, target.long().masked_fill(~counted, 0)[:, None])
        losses = self.log_denominator(logits, peak) + (1 - label_smoothing) * (peak - chosen)
        if label_smoothing:
            losses = losses + label_smoothing * (peak - self.mean_logit(x, weight))
        losses = losses.squeeze(-1).masked_fill(~counted, 0)
        if reduction == "none":
            return losses
        return losses.sum() if reduction == "sum" else self.mean(losses, counted)

    def log_denominator(self, logits, peak):
        return (logits - peak).logsumexp(-1, keepdim=True)

    def mean_logit(self, x, weight):
        return x @ weight.mean(0)[:, None]

    def mean(self, losses, counted):
        return losses.sum() / counted.sum()


class MeanOfChunkMeans(LinearCrossEntropy):
    """Each chunk divides by its own count, so ignored tokens change the others' weights."""

    def mean(self, losses, counted):
        chunks = zip(losses.split(TOKENS_PER_CHUNK), counted.split(TOKENS_PER_CHUNK), strict=True)
        means = [part.sum() / mask.sum().clamp(min=1) * len(part) for part, mask in chunks]
        return torch.stack(means).sum() / len(losses)


class PaddedVocabularyInDenominator(LinearCrossEntropy):
    """Weight rows past the vocabulary load as zeros, and their logits aren't masked."""

    def log_denominator(self, logits, peak):
        vocabulary = logits.shape[-1]
        padded = pad(logits, (0, round_up(vocabulary, 8) - vocabulary))
        return super().log_denominator(padded, peak)


class SmoothingMissingFromWeightGradient(LinearCrossEntropy):
    """dWeight lacks the uniform term of the smoothed target."""

    def mean_logit(self, x, weight):
        return super().mean_logit(x, weight.detach())


FAULTS = [
    fault(MeanOfChunkMeans),
    fault(PaddedVocabularyInDenominator, dtype=torch.float16),
    fault(SmoothingMissingFromWeightGradient, backward=True),
]
