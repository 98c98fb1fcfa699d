"""Write small random models with recurrent layers, their GGUF files and their logprobs, for `go test ./e2e/accuracy`.

    pip install torch transformers gguf
    python tools/hybrid_reference.py LLAMA_CPP

transformers saves and scores the models, and the converter in llama.cpp's source makes the GGUF files.
"""

import argparse
import json
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import torch
from architecture_reference import avoid_close_routes
from reference import TESTDATA, Json, score, write
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

ROPE = {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5}
# Each of RoPE's three axes gets some of the six pairs.
AXES = {"mrope_section": [2, 2, 2], "mrope_interleaved": True}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
SIZES = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 24,
    "vocab_size": 64,
    "max_position_embeddings": 256,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 12,
    "linear_value_head_dim": 8,
    "rope_parameters": ROPE | AXES,
}
DENSE = {"intermediate_size": 24}
EXPERTS = {
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 8,
    "shared_expert_intermediate_size": 12,
}
TOWER = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "patch_size": 2, "out_hidden_size": 32}
FP8_BLOCK = [16, 128]


def randomize(model: torch.nn.Module) -> None:
    """Give weights with which every part shows in the logprobs, and heads that remember for 1 to about 100 tokens."""
    for name, parameter in model.named_parameters():
        mean, deviation = 0.0, 0.2
        if name.endswith("linear_attn.norm.weight"):
            mean = 1.0
        elif name.endswith("dt_bias"):
            mean, deviation = -2.5, 1.0
        elif name.endswith(("A_log", "conv1d.weight")):
            deviation = 0.6
        # The converter adds 1 to norms, and takes the exponential of A_log, in the stored type. Neither may lose bits.
        values = (torch.normal(mean, deviation, parameter.shape) * 512).round() / 512
        parameter.data = values if name.endswith("A_log") else values.half()


def text_model(model_type: str, settings: Json) -> torch.nn.Module:
    config = AutoConfig.for_model(model_type, **json.loads(json.dumps(SIZES | settings)))
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager")


def model_with_tower(model_type: str, settings: Json) -> torch.nn.Module:
    text = json.loads(json.dumps(SIZES | settings))
    tower = TOWER | {"num_position_embeddings": 4}
    tied = settings.get("tie_word_embeddings", False)
    config = AutoConfig.for_model(model_type, text_config=text, vision_config=tower, tie_word_embeddings=tied)
    config.max_position_embeddings = SIZES["max_position_embeddings"]
    return AutoModelForImageTextToText.from_config(config, attn_implementation="eager")


def edit_config(folder: Path, changes: Json) -> None:
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes, indent=2) + "\n", encoding="utf-8")


def add_drafting_head(folder: Path) -> None:
    """Add the tensors that predict a further token, which transformers leaves out and the decoder must pass over."""
    weights, hidden = load_file(folder / "model.safetensors"), 32
    for name, tensor in list(weights.items()):
        if ".layers.1." in name:
            weights["mtp.layers.0." + name.partition(".layers.1.")[2]] = tensor.clone()
    weights["mtp.fc.weight"] = torch.normal(0, 0.2, (hidden, 2 * hidden)).half()
    for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
        weights[f"mtp.{name}.weight"] = torch.normal(0, 0.2, (hidden,)).half()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    text = json.loads((folder / "config.json").read_text())["text_config"]
    edit_config(folder, {"text_config": text | {"mtp_num_hidden_layers": 1}})


def round_to_fp8(model: torch.nn.Module, folder: Path) -> None:
    """Store the layers' matrices in blocks of fp8, and give the model the same rounded values."""
    weights, parameters = load_file(folder / "model.safetensors"), dict(model.named_parameters())
    kept = ["in_proj_a", "in_proj_b", "conv1d"]
    for name, parameter in parameters.items():
        if parameter.ndim != 2 or "layers" not in name or name.split(".")[-2] in kept:
            continue
        scales = torch.stack([rows.abs().max() / 448 for rows in parameter.data.split(FP8_BLOCK[0])])[:, None]
        each_row = scales.repeat_interleave(FP8_BLOCK[0], 0)[: len(parameter)]
        stored = next(key for key in weights if key.endswith(name[name.index("layers") :]))
        weights[stored], weights[f"{stored}_scale_inv"] = (parameter.data / each_row).to(torch.float8_e4m3fn), scales
        parameter.data = weights[stored].float() * each_row
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    settings = {"quant_method": "fp8", "weight_block_size": FP8_BLOCK, "modules_to_not_convert": kept}
    edit_config(folder, {"quantization_config": settings})


def convert(source: Path, folder: Path, flags: list[str]) -> None:
    """Run llama.cpp's converter without a vocabulary, since it accepts only those that it knows."""
    script = source / "convert_hf_to_gguf.py"
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    arguments = [str(script), str(folder), "--outtype", "f16", "--outfile", f"{folder}.gguf", *flags]
    with mock.patch("conversion.base.TextModel._set_vocab_gpt2"), mock.patch("sys.argv", arguments):
        runpy.run_path(str(script), run_name="__main__")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="the folder of llama.cpp's source")
    source = parser.parse_args().source
    torch.manual_seed(0)
    next_settings = DENSE | EXPERTS | {"rope_parameters": ROPE, "linear_conv_kernel_dim": 3}
    # Each has the converter's flags. The first also has a drafting head, and the third keeps its experts fused.
    models = {
        "qwen3.5": (model_with_tower("qwen3_5", DENSE | {"tie_word_embeddings": True}), []),
        "qwen3.5-moe": (
            text_model("qwen3_5_moe_text", EXPERTS | {"rope_parameters": ROPE | AXES | YARN}),
            ["--no-mtp"],
        ),
        "qwen3-next": (text_model("qwen3_next", next_settings), ["--no-mtp", "--fuse-gate-up-exps", "--fuse-qkv"]),
        "qwen3.5-fp8": (text_model("qwen3_5_text", DENSE), None),
    }
    for name, (model, flags) in models.items():
        folder = TESTDATA / f"tiny-{name}"
        shutil.rmtree(folder, ignore_errors=True)
        randomize(model.eval())
        model.save_pretrained(folder, save_original_format=name != "qwen3-next")
        (folder / "generation_config.json").unlink()
        if name == "qwen3.5":
            add_drafting_head(folder)
        kind = AutoModelForImageTextToText if name == "qwen3.5" else AutoModelForCausalLM
        loaded = kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
        if flags is None:
            round_to_fp8(loaded, folder)
        else:
            convert(source, folder, flags)
        tokens = torch.randint(64, (100,)).tolist()
        if hasattr(loaded.config, "num_experts"):
            tokens = avoid_close_routes(loaded, tokens)
        write(folder.name, [{"name": "random tokens", "tokens": tokens, "logprobs": score(loaded, tokens)}], {})


if __name__ == "__main__":
    main()
