"""Write a small random checkpoint of each architecture, and its logprobs, for `go test ./e2e/accuracy`.

    pip install torch transformers
    python tools/architecture_reference.py

transformers saves and scores all but SwiftKV, which it lacks; that one's forward pass is written out here.
"""

import json
import shutil
from pathlib import Path

import torch
from reference import TESTDATA, Json, load, score, write
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

SIZES = {
    "num_hidden_layers": 3,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 12,
    "intermediate_size": 24,
    "vocab_size": 64,
    "max_position_embeddings": 256,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 64}
OWN_YARN = YARN | {"beta_fast": 6.0, "beta_slow": 2.0, "truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5}
WINDOW = {"use_sliding_window": True, "sliding_window": 19}

# Each is a model_type, its settings, and whether the experts are saved one by one, as they are on the hub.
CHECKPOINTS: dict[str, tuple[str, Json, bool]] = {
    "qwen2": (
        "qwen2",
        WINDOW | {"max_window_layers": 1, "rope_parameters": OWN_YARN, "tie_word_embeddings": True},
        True,
    ),
    "qwen3": ("qwen3", {"rope_parameters": YARN}, True),
    "mistral": ("mistral", {"sliding_window": 19}, True),
    "qwen3-moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True, "mlp_only_layers": [1]}, True),
    "qwen3-moe-fused": ("qwen3_moe", EXPERTS | WINDOW | {"decoder_sparse_step": 2}, False),
}
EARLY_LAYERS, GROUP = 1, 2
MIN_ROUTE_MARGIN = 0.02


def random_like(name: str, parameter: torch.Tensor) -> torch.Tensor:
    """Give weights large enough that every part of the model shows in the logprobs."""
    return torch.normal(1.0 if "norm" in name else 0.0, 0.2, parameter.shape).half().float()


def random_model(model_type: str, settings: Json) -> torch.nn.Module:
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **json.loads(json.dumps(settings))))
    for name, parameter in model.named_parameters():
        parameter.data = random_like(name, parameter)
    return model


def avoid_close_routes(model: torch.nn.Module, tokens: list[int]) -> list[int]:
    """Change each token whose route is so close a call that rounding the KV cache to float16 could change it."""
    tokens, active = list(tokens), model.config.num_experts_per_tok
    while True:
        with torch.no_grad():
            scores = torch.stack(model(torch.tensor([tokens]), output_router_logits=True).router_logits)
        best = scores.topk(active + 1).values
        close = ((best[..., -2] - best[..., -1]) < MIN_ROUTE_MARGIN).any(0).nonzero()
        if len(close) == 0:
            return tokens
        tokens[close[0]] = (tokens[close[0]] + 1) % model.config.vocab_size


def swiftkv_logits(config: Json, weights: dict[str, torch.Tensor], tokens: list[int]) -> torch.Tensor:
    """Compute every row through every layer, with no cache and nothing skipped."""
    dim, early, count = config["head_dim"], config["num_key_value_layers"], len(tokens)
    frequencies = config["rope_parameters"]["rope_theta"] ** (-torch.arange(0, dim, 2) / dim)
    angles = torch.outer(torch.arange(count), frequencies).repeat(1, 2)

    def norm(name: str, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.rms_norm(x, x.shape[-1:], weights[f"model.{name}.weight"], config["rms_norm_eps"])

    def linear(layer: int, name: str, x: torch.Tensor) -> torch.Tensor:
        return x @ weights[f"model.layers.{layer}.{name}.weight"].T

    def heads(layer: int, name: str, x: torch.Tensor) -> torch.Tensor:
        suffix = "_swiftkv" if layer >= early else ""
        return linear(layer, f"self_attn.{name}_proj{suffix}", x).view(count, -1, dim).transpose(0, 1)

    def rope(x: torch.Tensor) -> torch.Tensor:
        return x * angles.cos() + torch.cat([-x[..., dim // 2 :], x[..., : dim // 2]], -1) * angles.sin()

    x = weights["model.embed_tokens.weight"][tokens]
    for layer in range(config["num_hidden_layers"]):
        h = norm(f"layers.{layer}.input_layernorm", x)
        if layer <= early:
            source = h if layer < early else norm("norm_swiftkv", x)
        if layer < early or (layer - early) % config["key_value_group_size"] == 0:
            keys, values = rope(heads(layer, "k", source)), heads(layer, "v", source)
        attended = torch.nn.functional.scaled_dot_product_attention(
            rope(heads(layer, "q", h)), keys, values, is_causal=True, enable_gqa=True
        )
        x = x + linear(layer, "self_attn.o_proj", attended.transpose(0, 1).reshape(count, -1))
        h = norm(f"layers.{layer}.post_attention_layernorm", x)
        gate = torch.nn.functional.silu(linear(layer, "mlp.gate_proj", h))
        x = x + linear(layer, "mlp.down_proj", gate * linear(layer, "mlp.up_proj", h))
    return norm("norm", x) @ weights["lm_head.weight"].T


def swiftkv_reference(folder: Path, tokens: list[int]) -> list[float]:
    """Save a Llama with the student's tensors beside the teacher's, which must go unused."""
    model = random_model("llama", SIZES | {"num_hidden_layers": 4})
    config, weights = model.config.to_diff_dict(), dict(model.state_dict())
    config |= {"model_type": "llama_swiftkv", "architectures": ["LlamaSwiftKVForCausalLM"], "dtype": "float16"}
    with torch.no_grad():
        plain = swiftkv_logits(config | {"num_key_value_layers": 4}, weights, tokens)
        torch.testing.assert_close(plain, model(torch.tensor([tokens])).logits[0], atol=1e-4, rtol=0)

    config |= {"num_key_value_layers": EARLY_LAYERS, "key_value_group_size": GROUP}
    weights["model.norm_swiftkv.weight"] = random_like("norm", weights["model.norm.weight"])
    for layer in range(EARLY_LAYERS, config["num_hidden_layers"]):
        for role in "qkv" if (layer - EARLY_LAYERS) % GROUP == 0 else "q":
            name = f"model.layers.{layer}.self_attn.{role}_proj"
            weights[f"{name}_swiftkv.weight"] = random_like(name, weights[f"{name}.weight"])
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    save_file({name: tensor.half() for name, tensor in weights.items()}, folder / "model.safetensors")
    logprobs = swiftkv_logits(config, weights, tokens)[:-1].log_softmax(-1)
    return [round(logprobs[row, token].item(), 5) for row, token in enumerate(tokens[1:])]


def main() -> None:
    torch.manual_seed(0)
    tokens = torch.randint(SIZES["vocab_size"], (100,)).tolist()
    for name in [*CHECKPOINTS, "swiftkv"]:
        folder = TESTDATA / f"tiny-{name}"
        shutil.rmtree(folder, ignore_errors=True)
        if name == "swiftkv":
            logprobs = swiftkv_reference(folder, tokens)
        else:
            model_type, settings, as_on_the_hub = CHECKPOINTS[name]
            model = random_model(model_type, SIZES | settings)
            model.half().save_pretrained(folder, save_original_format=as_on_the_hub)
            (folder / "generation_config.json").unlink()
            model = load(folder, {})
            if "num_experts" in settings:
                tokens = avoid_close_routes(model, tokens)
            logprobs = score(model, tokens)
        write(folder.name, [{"name": "random tokens", "tokens": tokens, "logprobs": logprobs}], {})


if __name__ == "__main__":
    main()
