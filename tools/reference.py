"""Write the reference that `go test ./e2e/accuracy` checks, from transformers in float32.

    pip install torch transformers
    python tools/reference.py

It reads prompts.json in e2e/accuracy/testdata and replaces the other files there.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

TESTDATA = Path(__file__).resolve().parent.parent / "e2e" / "accuracy" / "testdata"
FORMAT_VERSION = 1
HUB_MODELS = {"smollm": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}

Json = dict[str, Any]


def load(model: str | Path, overrides: Json) -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32, attn_implementation="eager", **overrides)


def score(model: torch.nn.Module, tokens: list[int]) -> list[float]:
    """Give the logprob of each token after the first, as far as the model's context reaches."""
    ids = torch.tensor([tokens[: model.config.get_text_config().max_position_embeddings]])
    with torch.no_grad():
        logprobs = model(ids).logits[0, :-1].log_softmax(-1)
    return [round(value, 5) for value in logprobs.gather(1, ids[0, 1:, None])[:, 0].tolist()]


def write(name: str, cases: list[Json], overrides: Json) -> None:
    """Write one case a line, so that a diff shows which ones changed."""
    head = json.dumps({"version": FORMAT_VERSION, "transformers": transformers.__version__, "config": overrides})
    lines = ",\n".join(json.dumps(case, ensure_ascii=False, separators=(",", ":")) for case in cases)
    (TESTDATA / f"{name}.json").write_text(f'{head[:-1]}, "cases": [\n{lines}\n]}}\n', encoding="utf-8")
    lengths = [len(case["tokens"]) for case in cases]
    print(f"{name}: {len(cases)} prompts, {sum(lengths)} tokens, the longest {max(lengths)}")


def hub_reference(name: str, model_name: str, prompts: list[Json]) -> None:
    model, tokenizer = load(model_name, {}), AutoTokenizer.from_pretrained(model_name)
    cases = []
    for prompt in prompts:
        case = {"name": prompt["name"]}
        if "text" in prompt:
            case["tokens"] = tokenizer(prompt["text"])["input_ids"]
        elif tokenizer.chat_template:
            chat = {"conversation": prompt["messages"], "add_generation_prompt": prompt["add_generation_prompt"]}
            case["rendered"] = tokenizer.apply_chat_template(**chat, tokenize=False)
            case["tokens"] = tokenizer.apply_chat_template(**chat, return_dict=False)
        else:
            continue
        cases.append(case | {"logprobs": score(model, case["tokens"])})
    write(name, cases, {})


def save_tiny_llama(folder: Path) -> None:
    """Save a Llama with what SmolLM lacks: RoPE scaling, its own head and head size, biases, F16 and shards."""
    config = LlamaConfig(
        num_hidden_layers=2,
        hidden_size=64,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        intermediate_size=48,
        vocab_size=100,
        max_position_embeddings=512,
        attention_bias=True,
        mlp_bias=True,
        # This short a context puts frequencies in all three of the scaling's bands.
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 5000.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    )
    model = LlamaForCausalLM(config)
    # With transformers' own small weights and zero biases, a wrong rotation or a lost bias would hardly show.
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=1.0 if "norm" in name else 0.0, std=0.15)
    shutil.rmtree(folder, ignore_errors=True)
    model.half().save_pretrained(folder, max_shard_size="64KB")


def tiny_references() -> None:
    torch.manual_seed(0)
    folder = TESTDATA / "tiny-llama"
    save_tiny_llama(folder)
    tokens = torch.randint(100, (300,)).tolist()
    linear = {"rope_parameters": {"rope_type": "linear", "rope_theta": 5000.0, "factor": 4.0}}
    for name, overrides in {"tiny-llama3": {}, "tiny-linear": linear}.items():
        logprobs = score(load(folder, overrides), tokens)
        write(name, [{"name": "random tokens", "tokens": tokens, "logprobs": logprobs}], overrides)


def main() -> None:
    prompts = json.loads((TESTDATA / "prompts.json").read_text(encoding="utf-8"))
    for name, model_name in HUB_MODELS.items():
        hub_reference(name, model_name, prompts)
    tiny_references()


if __name__ == "__main__":
    main()
