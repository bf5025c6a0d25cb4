"""Five small models from their own libraries, each with a batch, and one training step."""

import torch
import transformers
from torch import nn

VOCABULARY = 200
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
}


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)
        )
        self.block = nn.Sequential(
            nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.GroupNorm(2, 8), nn.SiLU()
        )
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 10))

    def forward(self, images, labels):
        x = self.stem(images)
        return {"loss": nn.functional.cross_entropy(self.head(x + self.block(x)).float(), labels)}


def _of_config(kind, config, **settings):
    return lambda **more: kind(config(**settings | more))


MAKERS = {
    "llama": _of_config(
        transformers.LlamaForCausalLM, transformers.LlamaConfig, **SIZES, num_key_value_heads=2
    ),
    "gpt2": _of_config(
        transformers.GPT2LMHeadModel,
        transformers.GPT2Config,
        vocab_size=VOCABULARY,
        n_embd=64,
        n_layer=2,
        n_head=4,
        n_positions=64,
        bos_token_id=0,
        eos_token_id=0,
    ),
    "bert": _of_config(transformers.BertForMaskedLM, transformers.BertConfig, **SIZES),
    "mixtral": _of_config(
        transformers.MixtralForCausalLM,
        transformers.MixtralConfig,
        **SIZES,
        num_key_value_heads=2,
        num_local_experts=4,
        output_router_logits=True,
    ),
    "convolutional": Convolutional,
}


def make(name, dtype=torch.float32, seed=0, **settings):
    """The model and its batch."""
    torch.manual_seed(seed)
    model = MAKERS[name](**settings).to(dtype).train()
    if name == "convolutional":
        return model, {"images": torch.randn(4, 3, 16, 16).to(dtype), "labels": torch.arange(4)}
    ids = torch.randint(VOCABULARY, (2, 24))
    mask = torch.arange(24) < torch.tensor([[24], [17]])
    return model, {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.where(mask, -100)}


def optimizer_of(model):
    """Adam's epsilon vanishes in fp16."""
    if next(model.parameters()).dtype == torch.float16:
        return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    return torch.optim.AdamW(model.parameters(), lr=1e-3)


def step(model, batch, optimizer):
    """Returns all that it gives."""
    loss = model(**batch)["loss"]
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    return [loss.detach(), *gradients, *model.state_dict().values(), torch.get_rng_state()]
