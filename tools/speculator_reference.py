"""Write the tiny speculators that `go test ./worker/internal/drafter` loads, and what PyTorch computes with them.

    pip install torch safetensors
    python tools/speculator_reference.py

The modules nest as Arctic's do, so that PyTorch itself names the tensors and lays out the files.
"""

import json
import math
import shutil
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import gelu, rms_norm

TESTDATA = Path(__file__).resolve().parent.parent / "worker" / "internal" / "drafter" / "testdata"
VOCAB, HIDDEN, STAGES, SEQUENCES = 37, 34, 3, 4

Json = dict[str, Any]


class Norm(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(1 + torch.randn(width) / 4)
        self.bias = nn.Parameter(torch.randn(width) / 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return rms_norm(x, self.weight.shape, self.weight, 1e-6) + self.bias


def linear(inputs: int, outputs: int) -> nn.Module:
    return nn.Linear(inputs, outputs, bias=False)


def embedding(width: int) -> nn.Module:
    return nn.Embedding.from_pretrained(torch.randn(VOCAB, width) / math.sqrt(width))


def stages(make: Callable[[int], nn.Module], distinct: int) -> nn.ModuleList:
    """Give each stage a module. Those past the distinct ones share the last of them."""
    made = [make(i) for i in range(distinct)]
    return nn.ModuleList(made + made[-1:] * (STAGES - distinct))


def lstm(width: int) -> nn.ModuleDict:
    model, shared = nn.ModuleDict(), nn.ModuleList([embedding(width)])
    for gate in ("forget", "input", "output", "cell"):
        model[f"{gate}_emb"] = shared
        model[f"{gate}_proj"] = nn.ModuleList([linear(HIDDEN, width), linear(width, width)])
    model["cell_ln"], model["state_ln"] = nn.ModuleList([Norm(width)]), nn.ModuleList([Norm(width)])
    model["head"] = stages(lambda _: linear(width, VOCAB), 1)
    return model


def mlp(width: int, tied: bool) -> nn.ModuleDict:
    own, projections = (1, 2) if tied else (STAGES, STAGES)
    return nn.ModuleDict(
        {
            "emb": stages(lambda _: embedding(width), own),
            "proj": stages(lambda i: linear(width if i else HIDDEN, width), projections),
            "ln": stages(lambda _: Norm(width), own),
            "head": stages(lambda _: linear(width, VOCAB), own),
        }
    )


def rnn(widths: list[int], token_layers: int, state_layers: int) -> nn.ModuleDict:
    first, last = widths[0], widths[-1]

    def deepen(start: nn.Module, layers: int) -> nn.Module:
        return nn.Sequential(start, *(m for _ in range(layers) for m in (Norm(first), nn.GELU(), linear(first, first))))

    inner = [m for a, b in pairwise(widths) for m in (nn.GELU(), linear(a, b), Norm(b))]
    return nn.ModuleDict(
        {
            "emb": nn.ModuleList([deepen(embedding(first), token_layers)]),
            "proj": nn.ModuleList([deepen(linear(inputs, first), state_layers) for inputs in (HIDDEN, last)]),
            "ln": nn.ModuleList([nn.Sequential(Norm(first), *inner)]),
            "head": stages(lambda _: linear(last, VOCAB), 1),
        }
    )


def draft(model: nn.ModuleDict, scale_input: bool, state: torch.Tensor, token: torch.Tensor) -> list[torch.Tensor]:
    """Give the logits of each stage."""

    def part(name: str, stage: int) -> nn.Module:
        return model[name][min(stage, len(model[name]) - 1)]

    if scale_input:
        state = rms_norm(state, [HIDDEN], eps=1e-6) / math.sqrt(2)
    cell, logits, keep = 0, [], 0.5 ** (0.5 / STAGES)
    for i in range(STAGES):
        z = part("emb" if "emb" in model else "forget_emb", i)(token)
        z = z * math.sqrt((1 - keep**2) * z.shape[-1] / 2) / keep
        if "emb" in model:
            state = gelu(part("ln", i)(part("proj", i)(state) + z))
        else:
            f, g, o, c = (part(f"{gate}_proj", i)(state) + z for gate in ("forget", "input", "output", "cell"))
            cell = f.sigmoid() * cell + g.sigmoid() * gelu(part("cell_ln", i)(c))
            state = o.sigmoid() * gelu(part("state_ln", i)(cell))
        logits.append(part("head", i)(state))
        token = logits[-1].argmax(-1)
    return logits


def write(name: str, model: nn.ModuleDict, dtype: torch.dtype, config: Json, safetensors: bool = False) -> None:
    folder = TESTDATA / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    config = {"model_type": "mlp_speculator", "vocab_size": VOCAB, "n_predict": STAGES, **config}
    (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    weights = model.to(dtype).state_dict()
    if safetensors:
        save_file({f"speculator.{key}": value for key, value in weights.items()}, folder / "model.safetensors")
    else:
        torch.save(weights, folder / "pytorch_model.bin")

    states = (3 * torch.randn(SEQUENCES, HIDDEN, dtype=torch.float64)).round(decimals=2)
    tokens = torch.randint(VOCAB, [SEQUENCES])
    logits = torch.stack(draft(model.double(), config.get("scale_input", False), states, tokens), dim=1)
    expected = {
        "states": states.tolist(),
        "newest": tokens.tolist(),
        "drafts": logits.argmax(-1).tolist(),
        "logits": logits[0].round(decimals=7).tolist(),
    }
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


def arctic(method: str, inner: object, emb: object, proj: object) -> Json:
    return {
        "architectures": ["ArcticLSTMSpeculatorPreTrainedModel"],
        "method": method,
        "input_hidden_dim": HIDDEN,
        "inner_dim": inner,
        "emb_dim": emb,
        "proj_dim": proj,
        "tie_weights": True,
        "tie_lstm_embs": True,
        "scale_input": True,
    }


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    write("lstm", lstm(20), torch.bfloat16, arctic("sum_lstm", "20", "20", "20"))
    write("rnn", rnn([10, 33], 1, 2), torch.float16, arctic("sum_rnn", "10.33", [10, 10], "10.10.10"))
    plain = {"architectures": "MLPSpeculatorPreTrainedModel", "emb_dim": HIDDEN, "inner_dim": 12}
    write("mlp", mlp(12, tied=True), torch.float32, {**plain, "tie_weights": True, "scale_input": True})
    write("ibm", mlp(12, tied=False), torch.float16, plain, safetensors=True)


if __name__ == "__main__":
    main()
