"""Train a small Qwen3.5 and its MTP head, and write both with the head's logits, for `go test ./worker/... ./e2e`.

    pip install torch transformers
    python tools/mtp_reference.py

transformers has the model and its layers but not the head, so the head's forward pass is written out here.
"""

import json
import random
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5DecoderLayer, Qwen3_5RMSNorm

FOLDER = Path(__file__).parent.parent / "internal" / "modeltest" / "testdata" / "mtp"
SETTINGS = {
    "layer_types": ["linear_attention", "full_attention"],
    "num_hidden_layers": 2,
    "mtp_num_hidden_layers": 1,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 3,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "vocab_size": 288,
    "max_position_embeddings": 1024,
    "tie_word_embeddings": False,
}
# A byte is a token. Within a word the next bytes are certain, and between words they are not.
WORDS = [
    ["the miller", "a shepherd", "our neighbour", "every baker"],
    ["carries", "weighs", "forgets", "paints"],
    ["wet flour.", "seven baskets.", "the garden gate.", "blue kettles."],
]
STEPS, BATCH, LENGTH = 300, 8, 64
GUESSES = 3


def sentences(length: int) -> list[int]:
    text = ""
    while len(text) < length:
        text += "".join(random.choice(part) + " " for part in WORDS)
    return list(text.encode()[:length])


class Head(nn.Module):  # type: ignore[misc]
    """Its parameters have the names that follow `mtp.` in a checkpoint."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        config, hidden = model.config, model.config.hidden_size
        self.pre_fc_norm_embedding = Qwen3_5RMSNorm(hidden, config.rms_norm_eps)
        self.pre_fc_norm_hidden = Qwen3_5RMSNorm(hidden, config.rms_norm_eps)
        self.fc = nn.Linear(2 * hidden, hidden, bias=False)
        self.layers = nn.ModuleList([Qwen3_5DecoderLayer(config, config.layer_types.index("full_attention"))])
        self.norm = Qwen3_5RMSNorm(hidden, config.rms_norm_eps)

    def forward(self, model: nn.Module, states: torch.Tensor, following: torch.Tensor) -> torch.Tensor:
        """Take the state at each position and the token at the next, and give the state for the token after that."""
        embedded = self.pre_fc_norm_embedding(model.model.embed_tokens(following))
        x = self.fc(torch.cat([embedded, self.pre_fc_norm_hidden(states)], -1))
        count = x.shape[1]
        angles = model.model.rotary_emb(x, torch.arange(count).expand(3, len(x), count))
        causal = torch.full([1, 1, count, count], -torch.inf).triu(1)
        return self.norm(self.layers[0](x, position_embeddings=angles, attention_mask=causal))


def train(model: nn.Module, head: Head) -> None:
    optimizer = torch.optim.AdamW([*model.parameters(), *head.parameters()], 0.01)
    for step in range(STEPS):
        tokens = torch.tensor([sentences(LENGTH) for _ in range(BATCH)])
        states = model.model(tokens, use_cache=False).last_hidden_state
        second = head(model, states[:, :-1].detach(), tokens[:, 1:])
        third = head(model, second[:, :-1], tokens[:, 2:])
        losses = [
            nn.functional.cross_entropy(model.lm_head(predicting[:, :-1]).transpose(1, 2), tokens[:, ahead:])
            for ahead, predicting in enumerate([states, second, third], 1)
        ]
        optimizer.zero_grad()
        torch.stack(losses).sum().backward()
        optimizer.step()
        if step % 100 == 0 or step == STEPS - 1:
            print(f"step {step}: losses", *(f"{loss.item():.3f}" for loss in losses))


def guess(model: nn.Module, head: Head, prompt: list[int]) -> dict[str, object]:
    """Guess greedily after the prompt's last token, from the model's states at all the others."""
    states = model.model(torch.tensor([prompt[:-1]]), use_cache=False).last_hidden_state
    following, logits = prompt[1:], []
    for _ in range(GUESSES):
        last = head(model, states, torch.tensor([following]))[:, -1:]
        logits.append(model.lm_head(last)[0, 0])
        states = torch.cat([states, last], 1)
        following = [*following, int(logits[-1].argmax())]
    rounded = [[round(logit, 4) for logit in row.tolist()] for row in logits]
    return {"tokens": prompt, "guesses": following[-GUESSES:], "logits": rounded}


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("qwen3_5_text", **SETTINGS))
    head = Head(model)
    train(model, head)

    shutil.rmtree(FOLDER, ignore_errors=True)
    model.half().config.dtype = torch.float16
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(FOLDER)
    own = {f"mtp.{name}": weight for name, weight in head.half().state_dict().items()}
    save_file(model.state_dict() | own, FOLDER / "model.safetensors")

    # The rotary frequencies were rounded with the weights, so the reference is computed with a model that is read back.
    model = AutoModelForCausalLM.from_pretrained(FOLDER, dtype=torch.float32)
    with torch.no_grad():
        cases = [guess(model, head.float(), sentences(length)) for length in (2, 16, 45)]
    (FOLDER / "expected.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
