"""Learns which of two tokens a padded sentence holds."""

import time

import attention
import torch

VOCABULARY, WIDTH, LENGTH, BATCH = 12, 64, 128, 64


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(VOCABULARY, WIDTH)
        self.attention = attention.Attention(WIDTH)
        self.head = torch.nn.Linear(WIDTH, 2)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.attention(self.embedding(tokens), tokens == 0))


torch.set_num_threads(1)
torch.manual_seed(0)
model = Classifier()
print("attention backend:", attention.BACKEND)
for step in range(1, 41):
    start = time.process_time()
    labels = torch.randint(2, (BATCH,))
    tokens = torch.randint(3, VOCABULARY, (BATCH, LENGTH))
    tokens[:, 0] = 1 + labels
    tokens *= torch.arange(LENGTH) < torch.randint(3, 9, (BATCH, 1))
    loss = torch.nn.functional.cross_entropy(model(tokens), labels)
    model.zero_grad()
    loss.backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.1 * weight.grad
    elapsed = 1000 * (time.process_time() - start)
    print(f"step {step} loss {loss.item():.9f} time {elapsed:.3f} ms")
