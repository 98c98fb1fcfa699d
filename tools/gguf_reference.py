"""Compare Lockstep with llama.cpp and the gguf package, on files that llama.cpp's quantizer made.

    pip install gguf numpy
    python LLAMA_CPP/convert_hf_to_gguf.py SmolLM2-135M-Instruct --outtype f16 --outfile smol.gguf
    python tools/gguf_reference.py --bin LLAMA_CPP/build/bin --model smol.gguf --work FOLDER [TYPE ...]

For each type it quantizes the model, notes beside that file what the gguf package makes of its tensors and what
llama-perplexity makes of a text, and has `go test ./e2e/accuracy` compare. Where the model's rows are no multiple
of 256, it is padded with zeros for the types that need that, which leaves what it computes as it is.

Without --model it replaces the small random models in e2e/accuracy/testdata/gguf, and their notes.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from gguf_writing import Array, Keys, decoder_keys, llama_shapes, llama_sizes, normal, read_keys, run, write

ROOT = Path(__file__).resolve().parent.parent
TESTDATA = ROOT / "e2e" / "accuracy" / "testdata"
FORMAT_VERSION = 1
TYPES = "F32 F16 BF16 Q8_0 Q5_1 Q5_0 Q4_0 IQ4_NL Q6_K Q5_K Q4_K IQ4_XS".split()
TYPES += "Q3_K Q2_K MXFP4 IQ3_S IQ3_XXS IQ2_S IQ2_XS IQ2_XXS IQ1_M IQ1_S".split()
# llama-quantize makes these only with an importance matrix.
WEIGHED_TYPES = {"IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"}
SUPERBLOCK = 256
# The matrices with rows of 256 take the types that need those.
MIXED_FIXTURES = {
    "types": "Q4_K  Q6_K Q5_K IQ4_XS Q5_0 Q5_1 IQ4_NL F32  Q4_K Q8_0 Q4_0 Q5_1 BF16 Q6_K F16",
    "compact": "Q3_K  IQ3_S IQ3_XXS Q2_K MXFP4 IQ2_XXS IQ2_XS MXFP4  IQ2_S IQ1_S IQ3_S MXFP4 IQ1_M Q2_K MXFP4",
}
Shapes = dict[str, tuple[int, ...]]


def tensor_sums(path: Path) -> dict[str, str]:
    """Hash each tensor's float32 values, with the rows of Q and K in the order that transformers has."""
    reader, sums = gguf.GGUFReader(path), {}
    heads = {"attn_q": "llama.attention.head_count", "attn_k": "llama.attention.head_count_kv"}
    for tensor in reader.tensors:
        values = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
        if count := reader.fields.get(heads.get(tensor.name.split(".")[-2], "")):
            values = values.reshape(count.contents(), len(values) // count.contents() // 2, 2, -1).swapaxes(1, 2)
        if tensor.name != "rope_freqs.weight":
            sums[tensor.name] = hashlib.sha256((values + np.float32(0)).tobytes()).hexdigest()[:16]  # no negative zero
    return sums


def read_logits(path: Path) -> tuple[list[int], list[float]]:
    """Give the tokens that llama-perplexity saved, and the logprobs of the second half of each chunk."""
    context, vocab, chunks = (int(n) for n in np.fromfile(path, np.int32, 3, offset=8))
    tokens = np.fromfile(path, np.int32, chunks * context, offset=20)
    scored = tokens.reshape(chunks, context)[:, context // 2 + 1 :].ravel()
    rows = np.fromfile(path, np.uint16, offset=20 + tokens.nbytes).reshape(len(scored), 4 + vocab + vocab % 2)
    scale, least = rows[:, :4].copy().view(np.float32).T
    logprobs = least + scale * rows[np.arange(len(scored)), 4 + scored]
    return tokens.tolist(), [round(value, 4) for value in logprobs.tolist()]


def perplexity_of(binaries: Path, path: Path, flags: list[object]) -> float:
    for _ in range(10):  # on a busy machine it can exit before its last lines are written
        if found := re.search(r"PPL = ([\d.]+)", run(binaries / "llama-perplexity", "-m", path, *flags)):
            return float(found[1])
    raise SystemExit(f"llama-perplexity gives no estimate for {path}")


def write_notes(binaries: Path, path: Path, text: str, context: int, chunks: int, widen: bool = False) -> None:
    """With widen, also run the same weights in F32, where llama.cpp does not round the activations."""
    with tempfile.TemporaryDirectory() as folder:
        prompt, logits, wide = Path(folder, "text"), Path(folder, "logits"), Path(folder, "f32.gguf")
        prompt.write_text(text, encoding="utf-8")
        flags: list[object] = ["-f", prompt, "-c", context, "-b", context, "--chunks", chunks, "--no-escape"]
        perplexity, unrounded = perplexity_of(binaries, path, [*flags, "--save-all-logits", logits]), 0.0
        tokens, logprobs = read_logits(logits)
        if widen:
            run(binaries / "llama-quantize", "--allow-requantize", path, wide, "F32")
            unrounded = perplexity_of(binaries, wide, flags)
    notes = {
        "version": FORMAT_VERSION,
        "text": text,
        "context": context,
        "perplexity": perplexity,
        "unrounded": unrounded,
        "tokens": tokens,
        "logprobs": logprobs,
        "tensors": tensor_sums(path),
    }
    lines = ",\n".join(f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in notes.items())
    path.with_suffix(".json").write_text("{" + lines + "}\n")


def has_whole_superblocks(path: Path) -> bool:
    return all(tensor.shape[0] % SUPERBLOCK == 0 for tensor in gguf.GGUFReader(path).tensors if len(tensor.shape) > 1)


def pad_llama(source: Path, target: Path) -> None:
    """Widen a Llama with zeros, and with heads that are all zeros, until every row is whole superblocks."""
    keys = read_keys(source)
    sizes = {key.removeprefix("llama."): value for key, value in keys.items() if key.startswith("llama.")}
    hidden, heads = sizes["embedding_length"], sizes["attention.head_count"]
    group, head = heads // sizes["attention.head_count_kv"], sizes.setdefault("attention.key_length", hidden // heads)
    while heads * head % SUPERBLOCK:
        heads += group
    sizes |= {key: sizes[key] + -sizes[key] % SUPERBLOCK for key in ("embedding_length", "feed_forward_length")}
    sizes |= {"attention.head_count": heads, "attention.head_count_kv": heads // group, "attention.value_length": head}
    share = hidden / sizes["embedding_length"]  # by which the zeros lower a mean of squares
    sizes["attention.layer_norm_rms_epsilon"] *= share
    shapes, tensors = llama_shapes(sizes, len(keys["tokenizer.ggml.tokens"])), {}
    shapes["output.weight"] = shapes["token_embd.weight"]
    for tensor in gguf.GGUFReader(source).tensors:
        values = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
        values = np.pad(values, [(0, new - old) for new, old in zip(shapes[tensor.name], values.shape, strict=True)])
        tensors[tensor.name] = values.astype(np.float16) if values.ndim > 1 else values * np.float32(share**0.5)
    write(target, keys | decoder_keys("llama", sizes), tensors)


def even_importance(model: Path, folder: Path) -> str:
    """Write an importance matrix that weighs all of a model's inputs alike, and give its path."""
    path, tensors = folder / "importance.gguf", {}
    for tensor in gguf.GGUFReader(model).tensors:
        if len(tensor.shape) > 1:
            experts = int(np.prod(tensor.shape[2:]))
            tensors[f"{tensor.name}.in_sum2"] = np.ones((experts, int(tensor.shape[0])), np.float32)
            tensors[f"{tensor.name}.counts"] = np.ones((experts, 1), np.float32)
    keys = {"imatrix.datasets": ["none"], "imatrix.chunk_count": 1, "imatrix.chunk_size": 1}
    write(path, {"general.architecture": "imatrix", "general.type": "imatrix"} | keys, tensors)
    return str(path)


def compare_real(binaries: Path, model: Path, work: Path, types: list[str], float_head: bool) -> int:
    prompts = json.loads((TESTDATA / "prompts.json").read_text(encoding="utf-8"))
    text = "\n\n".join([*(p["text"] for p in prompts if "text" in p), (ROOT / "LICENSE").read_text()[:4000]])
    work.mkdir(parents=True, exist_ok=True)
    paths = [work.resolve() / f"{dtype}{'-float-head' if float_head else ''}.gguf" for dtype in types]
    for dtype, path in zip(types, paths, strict=True):
        if path.with_suffix(".json").exists():
            continue
        source, superblocks = model, gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[dtype]][0] == SUPERBLOCK
        if superblocks and not has_whole_superblocks(model):
            source = work / "padded.gguf"
            if not source.exists():
                pad_llama(model, source)
        head = "F16" if float_head else dtype
        flags = ["--token-embedding-type", head, "--output-tensor-type", head, "--tensor-type", f"^blk={dtype}"]
        if dtype in WEIGHED_TYPES:
            flags += ["--imatrix", even_importance(source, work)]
        run(binaries / "llama-quantize", *flags, source, path, dtype if dtype in ("F32", "F16", "BF16") else "Q8_0")
        write_notes(binaries, path, text, context=512, chunks=4, widen=superblocks)
    environment = os.environ | {"LOCKSTEP_TEST_GGUF": os.pathsep.join(str(path) for path in paths)}
    command = ["go", "test", "-count=1", "-v", "-run", "TestRealGGUF", "./e2e/accuracy"]
    return subprocess.run(command, cwd=ROOT, env=environment).returncode


def byte_vocabulary() -> Keys:
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = (
        [chr(b) for b in printable]
        + [chr(256 + n) for n in range(256 - len(printable))]
        + ["th", "the", "<|endoftext|>"]
    )
    keys = {"model": "gpt2", "pre": "gpt-2", "tokens": tokens, "merges": ["t h", "th e"], "token_type": [1] * 258 + [3]}
    return {
        f"tokenizer.ggml.{key}": value for key, value in (keys | {"bos_token_id": 258, "eos_token_id": 258}).items()
    }


def variant(architecture: str, sizes: Keys, vocab: int) -> Shapes:
    """Give the shapes of an architecture's tensors, as a change to Llama's."""
    shapes = llama_shapes(sizes, vocab)
    for n in range(sizes["block_count"]):
        layer = f"blk.{n}."
        if architecture == "qwen2":
            shapes |= {f"{layer}attn_{x}.bias": shapes[f"{layer}attn_{x}.weight"][:1] for x in "qkv"}
        if architecture.startswith("qwen3"):
            shapes |= {f"{layer}attn_{x}_norm.weight": (sizes["attention.key_length"],) for x in "qk"}
        if experts := sizes.get("expert_count"):
            shapes[f"{layer}ffn_gate_inp.weight"] = (experts, sizes["embedding_length"])
            for x in ("gate", "up", "down"):
                shapes[f"{layer}ffn_{x}_exps.weight"] = (experts, *shapes.pop(f"{layer}ffn_{x}.weight"))
        if architecture == "gpt2":
            rows = sum(shapes.pop(f"{layer}attn_{x}.weight")[0] for x in "qkv")
            shapes[f"{layer}attn_qkv.weight"] = (rows, sizes["embedding_length"])
            del shapes[f"{layer}ffn_gate.weight"]
    if architecture == "gpt2":
        shapes |= {name[:-6] + "bias": shape[:1] for name, shape in shapes.items() if name != "token_embd.weight"}
        shapes["position_embd.weight"] = (sizes["context_length"], sizes["embedding_length"])
    return shapes


def random_model(path: Path, architecture: str, sizes: Keys, divisors: bool) -> None:
    rng, vocabulary = np.random.default_rng(0), byte_vocabulary()
    tensors: dict[str, Array] = {}
    for name, shape in variant(architecture, sizes, len(vocabulary["tokenizer.ggml.tokens"])).items():
        tensors[name] = normal(rng, shape, 0.2 if len(shape) == 1 else shape[-1] ** -0.5) + name.endswith("norm.weight")
    if divisors:
        tensors["rope_freqs.weight"] = np.linspace(1, 8, sizes["attention.key_length"] // 2, dtype=np.float32)
    write(path, decoder_keys(architecture, sizes) | vocabulary, tensors)


def mixed_flags(types: str) -> list[str]:
    """Give llama-quantize's flags for the type of the embedding, and then those of each layer's matrices."""
    embedding, *matrices = types.split()
    names = "attn_q attn_k attn_v attn_output ffn_gate ffn_up ffn_down".split()
    flags = ["--token-embedding-type", embedding]
    for n, dtype in enumerate(matrices):
        flags += ["--tensor-type", f"blk.{n // len(names)}.{names[n % len(names)]}={dtype}"]
    return flags


def write_fixtures(binaries: Path) -> None:
    small = llama_sizes(layers=2, hidden=32, mlp=32, heads=4, kv_heads=2, head=16)
    yarn = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 64}
    experts = {"block_count": 1, "expert_count": 4, "expert_used_count": 2}
    gpt2 = llama_sizes(1, 32, 64, 2, 2, 16) | {"attention.layer_norm_epsilon": 1e-5, "context_length": 64}
    models = {
        "types": ("llama", llama_sizes(layers=2, hidden=SUPERBLOCK, mlp=32, heads=2, kv_heads=1, head=32)),
        "compact": ("llama", llama_sizes(layers=2, hidden=SUPERBLOCK, mlp=32, heads=2, kv_heads=1, head=32)),
        "llama": ("llama", small),
        "mixtral": ("llama", small | experts),
        "qwen2": ("qwen2", llama_sizes(2, 32, 32, 2, 1, 16) | yarn),
        "qwen3": ("qwen3", small | {"rope.scaling.type": "linear", "rope.scaling.factor": 2.0}),
        "qwen3moe": ("qwen3moe", small | experts | {"expert_feed_forward_length": 32}),
        "gpt2": ("gpt2", gpt2),
    }
    text, folder = (ROOT / "LICENSE").read_text()[500:700], TESTDATA / "gguf"
    folder.mkdir(exist_ok=True)
    for name, (architecture, sizes) in models.items():
        path = folder / f"{name}.gguf"
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, "f32.gguf")
            random_model(source, architecture, sizes, divisors=name == "llama")
            flags = mixed_flags(MIXED_FIXTURES[name]) if name in MIXED_FIXTURES else []
            if name == "compact":
                flags += ["--imatrix", even_importance(source, Path(scratch))]
            run(binaries / "llama-quantize", *flags, source, path, "Q8_0" if flags else "F16", 1)
        write_notes(binaries, path, text, context=64, chunks=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", type=Path, required=True, help="the folder of llama-quantize and llama-perplexity")
    parser.add_argument("--model", type=Path, help="in F16 or BF16: a Llama, or any model with rows of whole 256s")
    parser.add_argument("--work", type=Path, help="keeps the quantized files and notes, which a later run reuses")
    parser.add_argument("--float-head", action="store_true", help="keeps the embedding and the output matrix in F16")
    parser.add_argument("types", nargs="*", default=TYPES, type=str.upper)
    args = parser.parse_args()
    if unknown := set(args.types) - set(TYPES):
        parser.error(f"{', '.join(sorted(unknown))}: the types are {', '.join(TYPES)}")
    if (args.model is None) != (args.work is None):
        parser.error("--model and --work go together")
    if args.model:
        sys.exit(compare_real(args.bin, args.model, args.work, args.types, args.float_head))
    write_fixtures(args.bin)


if __name__ == "__main__":
    main()
