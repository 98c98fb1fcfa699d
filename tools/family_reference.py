"""Write small random models of Gemma, gpt-oss, Phi and SmolLM3, with GGUF files and logprobs, for e2e/accuracy.

    pip install torch transformers gguf
    python tools/family_reference.py LLAMA_CPP

transformers saves and scores the models, and the converter in llama.cpp's source makes the GGUF files.
llama.cpp scores those too, so it must have been built in LLAMA_CPP/build.
"""

import argparse
import json
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch
from architecture_reference import MIN_ROUTE_MARGIN
from gguf_writing import run
from hybrid_reference import edit_config
from reference import TESTDATA, Json, score, write
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

VOCAB, TOKENS = 64, 100
SIZES = {
    "num_hidden_layers": 4,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 24,
    "vocab_size": VOCAB,
    "max_position_embeddings": 256,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
WINDOWS = {"sliding_window": 19, "layer_types": ["sliding_attention", "full_attention"] * 2, "head_dim": 16}
SLIDING_ROPE = {"sliding_attention": {"rope_type": "default", "rope_theta": 10000.0}}
# A GGUF file of Gemma 3 has no keys for the pattern of windows, their RoPE or the scale of scores.
GEMMA3 = {
    "num_hidden_layers": 7,
    "sliding_window": 19,
    "head_dim": 16,
    "query_pre_attn_scalar": 16,
    "rope_parameters": SLIDING_ROPE | {"full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 50.0}},
}
GEMMA4 = WINDOWS | {
    "global_head_dim": 40,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 3.0,
    "rope_parameters": SLIDING_ROPE
    | {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 50.0}},
}
SHARED_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 8}
E_SIZE = {
    "num_hidden_layers": 6,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": VOCAB,
}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 64}
GPT_OSS = WINDOWS | {
    "num_hidden_layers": 2,
    "layer_types": None,
    "intermediate_size": 64,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "rope_parameters": YARN | {"truncate": False, "beta_fast": 32.0, "beta_slow": 1.0},
}
LONG_ROPE = {
    "original_max_position_embeddings": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.75,
        "short_factor": [1.0, 1.0, 1.25, 1.25, 1.5, 1.5],
        "long_factor": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
    },
}
TOWER = {"num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "patch_size": 2}

# Each has a model_type, its settings, and whether it gets a GGUF file.
MODELS: dict[str, tuple[str, Json, bool]] = {
    "gemma3": ("gemma3_text", GEMMA3, True),
    "gemma3-tower": ("gemma3", GEMMA3 | WINDOWS | {"num_hidden_layers": 4, "query_pre_attn_scalar": 5}, False),
    "gemma4": ("gemma4_text", GEMMA4 | SHARED_VALUES, True),
    "gemma4-moe": ("gemma4_text", GEMMA4 | SHARED_VALUES | EXPERTS, True),
    "gemma4-e": ("gemma4_text", GEMMA4 | E_SIZE, True),
    "gemma4-unified": ("gemma4_unified_text", GEMMA4, False),
    "gpt-oss": ("gpt_oss", GPT_OSS, True),
    "gpt-oss-mxfp4": ("gpt_oss", GPT_OSS, True),
    "phi3": ("phi3", {"num_hidden_layers": 2, "sliding_window": 19}, True),
    "phi4-mini": ("phi3", LONG_ROPE | {"num_hidden_layers": 2}, True),
    "smollm3": ("smollm3", {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}}, True),
}


def build(model_type: str, settings: Json) -> torch.nn.Module:
    text = json.loads(json.dumps(SIZES | settings))
    if model_type != "gemma3":
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **text))
    tower = TOWER | {"image_size": 4}
    config = AutoConfig.for_model(model_type, text_config=text, vision_config=tower, mm_tokens_per_image=4)
    return AutoModelForImageTextToText.from_config(config)


def randomize(model: torch.nn.Module, model_type: str) -> None:
    """Give weights with which every part shows in the logprobs, in steps that survive the converter's adding 1."""
    scalars = {name: buffer for name, buffer in model.named_buffers() if name.endswith("layer_scalar")}
    for name, tensor in (dict(model.named_parameters()) | scalars).items():
        mean, deviation = 0.0, 0.2
        if name.endswith(("scale", "scalar")) or "norm" in name and not model_type.startswith("gemma3"):
            mean = 1.0
        if model_type.startswith("gemma4") and name.endswith(("q_norm.weight", "k_norm.weight")):
            mean, deviation = 0.5, 0.1
        if name.endswith(("sinks", "router.proj.weight")):
            deviation = 2.0
        if name.endswith("gate_up_proj_bias"):
            deviation = 4.0
        if model_type == "gpt_oss" and name.endswith("down_proj"):
            deviation = 0.02
        tensor.data = ((torch.normal(mean, deviation, tensor.shape) * 512).round() / 512).half()


def replace_experts_by_mxfp4(model: torch.nn.Module, folder: Path) -> None:
    """Store random MXFP4 blocks for the experts, and give the model what transformers makes of them."""
    weights = load_file(folder / "model.safetensors")
    for name, parameter in model.named_parameters():
        if name.endswith("_proj"):
            experts, inputs, outputs = weights.pop(name).shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            lowest = 119 if name.endswith("down_proj") else 122
            scales = torch.randint(lowest, lowest + 3, blocks.shape[:-1], dtype=torch.uint8)
            weights[f"{name}_blocks"], weights[f"{name}_scales"] = blocks, scales
            parameter.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    edit_config(folder, {"quantization_config": {"quant_method": "mxfp4"}})


def clear_routes(model: torch.nn.Module, tokens: list[int], margin: float) -> list[int]:
    """Change each token whose route is so close a call that rounding could change it."""
    routes: list[torch.Tensor] = []
    for name, module in model.named_modules():
        if name.endswith(("router.proj", "mlp.router")):
            module.register_forward_hook(lambda _, __, out: routes.append(out[0] if isinstance(out, tuple) else out))
    while True:
        routes.clear()
        with torch.no_grad():
            model(torch.tensor([tokens]))
        if not routes:
            return tokens
        best = torch.stack(routes).topk(3).values
        close = ((best[..., 1] - best[..., 2]) < margin).any(0).nonzero()
        if len(close) == 0:
            return tokens
        tokens[close[0]] = (tokens[close[0]] + 1) % VOCAB


def convert(source: Path, folder: Path) -> None:
    """Run llama.cpp's converter without a vocabulary, since it accepts only those that it knows."""
    script = source / "convert_hf_to_gguf.py"
    sys.path[:0] = [str(source), str(source / "gguf-py")]

    def no_vocabulary(self: mock.Mock) -> None:
        self.gguf_writer.add_tokenizer_model("none")
        self.gguf_writer.add_vocab_size(VOCAB)

    # Gemma's converter counts the tokens.
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": [0] * VOCAB}, "added_tokens": []}))
    owners = ["gemma.Gemma3Model", "gemma.Gemma4Model", "gpt_oss.GptOssModel", "phi.Phi3MiniModel", "llama.LlamaModel"]
    for owner in owners:
        mock.patch(f"conversion.{owner}.set_vocab", no_vocabulary).start()
    with mock.patch("sys.argv", [str(script), str(folder), "--outtype", "f16", "--outfile", f"{folder}.gguf"]):
        runpy.run_path(str(script), run_name="__main__")
    mock.patch.stopall()
    (folder / "tokenizer.json").unlink()


def score_with_llama_cpp(source: Path, model: str, tokens: list[int]) -> list[float]:
    libraries = source / "build" / "bin"
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/logprobs"
        paths = [f"-I{source}/include", f"-I{source}/ggml/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
        run("cc", Path(__file__).with_name("llama_logprobs.c"), *paths, "-lllama", "-lm", "-o", program)
        scored = subprocess.run([program, model, *map(str, tokens)], capture_output=True, text=True, check=True)
    return [float(line) for line in scored.stdout.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="the folder of llama.cpp's source")
    source = parser.parse_args().source
    for name, (model_type, settings, has_gguf) in MODELS.items():
        torch.manual_seed(0)
        folder, model = TESTDATA / f"tiny-{name}", build(model_type, settings)
        shutil.rmtree(folder, ignore_errors=True)
        randomize(model.eval(), model_type)
        model.save_pretrained(folder)
        (folder / "generation_config.json").unlink()
        loaded = type(model).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
        margin = MIN_ROUTE_MARGIN
        if name.endswith("mxfp4"):
            replace_experts_by_mxfp4(loaded, folder)
            margin *= 5
        if has_gguf:
            convert(source, folder)
        tokens = clear_routes(loaded, torch.randint(3, VOCAB, (TOKENS,)).tolist(), margin)
        # The second case is within LongRoPE's short context.
        cases = {"random tokens": tokens} | ({"few tokens": tokens[:60]} if name == "phi4-mini" else {})
        write(folder.name, [{"name": n, "tokens": t, "logprobs": score(loaded, t)} for n, t in cases.items()], {})
        if has_gguf:
            logprobs = score_with_llama_cpp(source, f"{folder}.gguf", tokens)
            write(f"{folder.name}.gguf", [{"name": "llama.cpp's", "tokens": tokens, "logprobs": logprobs}], {})


if __name__ == "__main__":
    main()
