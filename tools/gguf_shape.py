"""Write GGUF files with random weights at a shape of tools/shapes, to compare speed and memory with llama.cpp.

    pip install gguf numpy
    python tools/gguf_shape.py --quantize BIN/llama-quantize --vocabulary LLAMA_CPP/models/ggml-vocab-llama-bpe.gguf \\
        tools/shapes/llama-1b OUT/1b q8_0 q4_0 q4_k_m iq4_nl

Each tensor has the type that llama-quantize's recipe gives it. Its blocks are drawn from a small pool of normal weights
that llama-quantize made, which takes seconds where quantizing the whole model takes many minutes.
"""

import argparse
import functools
import json
import re
import tempfile
from pathlib import Path

import gguf
import numpy as np
from family_shape import gemma4, gpt_oss
from gguf_writing import Array, Keys, decoder_keys, llama_shapes, llama_sizes, normal, read_keys, run, start, write
from hybrid_shape import Shapes, hybrid_keys, hybrid_shapes

DEVIATION = 0.02


def describe(folder: Path, layers: int | None) -> tuple[Keys, Shapes]:
    config = json.loads((folder / "config.json").read_text())
    config["num_hidden_layers"] = layers or config["num_hidden_layers"]
    if config["model_type"] in ("qwen3_5_text", "qwen3_5_moe_text"):
        return hybrid_keys(config), hybrid_shapes(config)
    if describer := {"gemma4_text": gemma4, "gpt_oss": gpt_oss}.get(config["model_type"]):
        return describer(config)
    if config["model_type"] != "llama" or not config["tie_word_embeddings"]:
        raise SystemExit(f"{folder} is neither a Llama with a tied head nor Qwen3.5, Gemma 4 or gpt-oss")
    names = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim"
    sizes = llama_sizes(*(config[name] for name in names.split()))
    sizes |= {"context_length": config["max_position_embeddings"], "rope.freq_base": float(config["rope_theta"])}
    return decoder_keys("llama", sizes), llama_shapes(sizes, config["vocab_size"])


def write_hollow(path: Path, keys: Keys, shapes: Shapes) -> None:
    """Write a model in F16 whose data is a hole in the file."""
    writer, size = start(path, keys), 0
    for name, shape in shapes.items():
        dtype = np.dtype(np.float16 if len(shape) > 1 and name.endswith("weight") else np.float32)
        tensor_bytes = int(np.prod(shape)) * dtype.itemsize
        writer.add_tensor_info(name, shape, dtype, tensor_bytes)
        size += tensor_bytes + 32
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size + size)


def recipe_types(quantize: Path, hollow: Path, recipe: str) -> dict[str, str]:
    plan = run(quantize, "--dry-run", hollow, recipe)
    return {name: dtype.upper() for name, dtype in re.findall(r"\] +(\S+\.weight) .*MiB -> .*\((\w+)\)", plan)}


@functools.cache
def pool(quantize: Path, scratch: Path, dtype: str) -> Array:
    """Give blocks of one type, a row of bytes each."""
    sizes, rng = llama_sizes(1, 256, 256, 1, 1, 256), np.random.default_rng(0)
    tensors = {name: normal(rng, shape, DEVIATION) for name, shape in llama_shapes(sizes, 8192).items()}
    write(scratch / "pool.gguf", decoder_keys("llama", sizes), tensors)
    run(quantize, "--token-embedding-type", dtype, scratch / "pool.gguf", scratch / f"{dtype}.gguf", "q8_0", 1)
    blocks = next(t for t in gguf.GGUFReader(scratch / f"{dtype}.gguf").tensors if t.name == "token_embd.weight")
    assert blocks.tensor_type.name == dtype, blocks.tensor_type
    return np.array(blocks.data).reshape(-1, gguf.GGML_QUANT_SIZES[blocks.tensor_type][1])


def draw(blocks: Array, dtype: str, shape: tuple[int, ...], seed: int) -> Array:
    count = int(np.prod(shape)) // gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[dtype]][0]
    picks = np.random.default_rng(seed).integers(len(blocks), size=count, dtype=np.int32)
    return blocks.take(picks, axis=0).reshape(*shape[:-1], -1)


def floats(name: str, shape: tuple[int, ...], seed: int) -> Array:
    """Give a tensor that the recipes leave in F32."""
    if name == "rope_freqs.weight":
        return np.where(np.arange(shape[0]) < shape[0] // 4, 1, 1e30).astype(np.float32)
    if "norm" in name or "scale" in name:
        return np.ones(shape, np.float32)
    if name.endswith(("ssm_a", "ssm_dt.bias")):
        return np.full(shape, -1, np.float32)
    return normal(np.random.default_rng(seed), shape, 0.5 if "conv1d" in name else DEVIATION)


def padded(vocabulary: Keys, size: int) -> Keys:
    """Add plain tokens until the vocabulary has the model's size."""
    tokens, kinds = vocabulary["tokenizer.ggml.tokens"], vocabulary["tokenizer.ggml.token_type"]
    more = [f"[{n}]" for n in range(len(tokens), size)]
    return vocabulary | {"tokenizer.ggml.tokens": tokens + more, "tokenizer.ggml.token_type": kinds + [1] * len(more)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quantize", type=Path, required=True, help="llama-quantize")
    parser.add_argument("--vocabulary", type=Path, required=True, help="a GGUF file whose tokenizer is copied")
    parser.add_argument("--layers", type=int, help="keeps only the first so many")
    parser.add_argument("shape", type=Path, help="a folder with a config.json")
    parser.add_argument("stem", help="the start of each output's path")
    parser.add_argument("recipes", nargs="+")
    args = parser.parse_args()
    keys, shapes = describe(args.shape, args.layers)
    vocabulary = padded(read_keys(args.vocabulary, "tokenizer."), shapes["token_embd.weight"][0])
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        write_hollow(scratch / "hollow.gguf", keys, shapes)
        for recipe in args.recipes:
            types = recipe_types(args.quantize, scratch / "hollow.gguf", recipe)
            tensors: dict[str, Array] = {
                name: draw(pool(args.quantize, scratch, types[name]), types[name], shape, seed)
                if name in types
                else floats(name, shape, seed)
                for seed, (name, shape) in enumerate(shapes.items())
            }
            file_type = {"general.file_type": int(gguf.LlamaFileType[f"MOSTLY_{recipe.upper()}"])}
            write(Path(f"{args.stem}-{recipe}.gguf"), keys | file_type | vocabulary, tensors, types)
            print(recipe, {dtype: list(types.values()).count(dtype) for dtype in sorted(set(types.values()))})


if __name__ == "__main__":
    main()
