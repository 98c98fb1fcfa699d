"""Round a Llama to each four-bit layout of safetensors, and compare Lockstep with that layout's own library.

    pip install compressed-tensors gguf safetensors torch transformers
    pip install --no-deps autoawq auto-gptq
    python tools/int4_reference.py --model SmolLM2-1.7B-Instruct --work FOLDER [LAYOUT ...]

Each weight is rounded to the nearest code, with no calibration. Beside each model it notes a hash of what the library
dequantizes each matrix to, in float32, and then has `go test ./e2e/accuracy` compare.

Without --model it replaces the small random models in e2e/accuracy/testdata/int4.
"""

import argparse
import functools
import hashlib
import importlib.util
import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import torch
from compressed_tensors.compressors.pack_quantized.base import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationScheme
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parent.parent
Tensors = dict[str, torch.Tensor]


@dataclass
class Rounded:
    """Codes by row, group and column of the group; and a scale and a zero point for each row's groups."""

    codes: torch.Tensor
    scales: torch.Tensor
    zeros: torch.Tensor


@dataclass
class Layout:
    group: int
    is_symmetric: bool
    scale_type: torch.dtype
    settings: Callable[["Layout"], dict[str, Any]]
    # pack gives a module's tensors, and the matrix that the library makes of them.
    pack: Callable[["Layout", Rounded], tuple[Tensors, torch.Tensor]]

    def round(self, weight: torch.Tensor) -> Rounded:
        groups = weight.float().unflatten(1, (-1, self.group))
        low, high = groups.amin(2).clamp(max=0), groups.amax(2).clamp(min=0)
        span = 2 * torch.maximum(-low, high) if self.is_symmetric else high - low
        scales = (span / 15).clamp(min=1e-5).to(self.scale_type)
        zeros = torch.full_like(low, 8) if self.is_symmetric else (-low / scales).round().clamp(0, 15)
        codes = (groups / scales[..., None] + zeros[..., None]).round_().clamp_(0, 15)
        return Rounded(codes.to(torch.uint8), scales, zeros.to(torch.uint8))


@functools.cache
def module_of(package: str, path: str) -> dict[str, Any]:
    """Run one file of a package that cannot be imported beside a recent transformers."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise SystemExit(f"the package {package} is missing: see --help")
    return runpy.run_path(str(Path(spec.origin).parent / path))


def words(codes: torch.Tensor, order: list[int] | None = None) -> torch.Tensor:
    """Pack each eight codes of a row into an int32, the first of the order in the lowest bits."""
    eights = codes.unflatten(1, (-1, 8))
    pairs = (eights[..., order] if order else eights).flatten(1)
    return (pairs[:, ::2] | pairs[:, 1::2] << 4).contiguous().view(torch.int32)


def compressed_scheme(layout: Layout) -> dict[str, Any]:
    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": layout.group}
    return {"targets": ["Linear"], "weights": weights | {"symmetric": layout.is_symmetric}}


def compressed_settings(layout: Layout) -> dict[str, Any]:
    group = QuantizationScheme(**compressed_scheme(layout)).model_dump(mode="json")
    method = {"quant_method": "compressed-tensors", "format": "pack-quantized", "quantization_status": "compressed"}
    return method | {"config_groups": {"group_0": group}, "ignore": ["lm_head"]}


def pack_compressed(layout: Layout, r: Rounded) -> tuple[Tensors, torch.Tensor]:
    scheme = QuantizationScheme(**compressed_scheme(layout))
    weight = ((r.codes.float() - r.zeros[..., None]) * r.scales[..., None]).flatten(1)
    state = {"weight": weight, "weight_scale": r.scales, "weight_zero_point": r.zeros.to(torch.int8) - 8}
    tensors = PackedQuantizationCompressor.compress(state, scheme)
    widened = tensors | {"weight_scale": r.scales.float()}
    return tensors, PackedQuantizationCompressor.decompress(widened, scheme)["weight"]


def awq_settings(layout: Layout) -> dict[str, Any]:
    return {"quant_method": "awq", "bits": 4, "group_size": layout.group, "version": "gemm", "zero_point": True}


def pack_awq(layout: Layout, r: Rounded) -> tuple[Tensors, torch.Tensor]:
    awq = module_of("awq", "utils/packing_utils.py")
    codes, zeros = words(r.codes.flatten(1).T, awq["AWQ_ORDER"]), words(r.zeros.T, awq["AWQ_ORDER"])
    weight = awq["dequantize_gemm"](codes, zeros, r.scales.T.float(), 4, layout.group)
    return {"qweight": codes, "qzeros": zeros, "scales": r.scales.T}, weight.T


def gptq_settings(layout: Layout) -> dict[str, Any]:
    return {"quant_method": "gptq", "bits": 4, "group_size": layout.group, "desc_act": False, "sym": False}


class Capture(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Keep the weights of a matrix product, since AutoGPTQ dequantizes only within its forward pass."""

    def __torch_function__(self, function: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:  # noqa: ANN401
        if function is torch.matmul:
            self.weight = args[1]
        return function(*args, **(kwargs or {}))


def pack_gptq(layout: Layout, r: Rounded) -> tuple[Tensors, torch.Tensor]:
    codes = r.codes.flatten(1)
    rows, cols = codes.shape
    linear = module_of("auto_gptq", "nn_modules/qlinear/qlinear_cuda_old.py")["QuantLinear"]
    module = linear(4, layout.group, cols, rows, False, weight_dtype=torch.float32)
    tensors = {"qweight": words(codes).T, "qzeros": words((r.zeros.T - 1) & 15), "scales": r.scales.T}
    tensors["g_idx"] = module.g_idx
    module.load_state_dict(tensors)
    with Capture() as capture:
        module(torch.zeros(1, cols))
    return tensors, capture.weight.T


LAYOUTS = {
    "compressed": Layout(128, True, torch.bfloat16, compressed_settings, pack_compressed),
    "compressed-zeros": Layout(32, False, torch.bfloat16, compressed_settings, pack_compressed),
    "awq": Layout(128, False, torch.float16, awq_settings, pack_awq),
    "gptq": Layout(64, False, torch.float16, gptq_settings, pack_gptq),
}


def convert(model: Path, target: Path, layout: Layout) -> None:
    """Write the model, and the hashes of its four-bit matrices under their names in a GGUF."""
    config = json.loads((model / "config.json").read_text())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors, sums = load_file(model / "model.safetensors"), {}
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        packed, weight = layout.pack(layout, layout.round(tensors.pop(name)))
        tensors |= {name.removesuffix("weight") + key: value.contiguous() for key, value in packed.items()}
        values = weight.contiguous().add_(0.0).numpy()  # no negative zero
        sums[names.get_name(name, [".weight"])] = hashlib.sha256(values).hexdigest()[:16]
    target.mkdir(parents=True, exist_ok=True)
    for file in model.glob("tokenizer*.json"):
        shutil.copyfile(file, target / file.name)
    save_file(tensors, target / "model.safetensors")
    (target / "config.json").write_text(json.dumps(config | {"quantization_config": layout.settings(layout)}) + "\n")
    (target / "sums.json").write_text(json.dumps(sums) + "\n")


def write_fixtures() -> None:
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 1}
    config = LlamaConfig(num_hidden_layers=1, vocab_size=8, tie_word_embeddings=True, **sizes)
    with tempfile.TemporaryDirectory() as scratch:
        model = LlamaForCausalLM(config).to(torch.bfloat16)
        # These rows have the least and the greatest zero point.
        model.model.layers[0].mlp.up_proj.weight.data[3].abs_()
        model.model.layers[0].mlp.up_proj.weight.data[12].abs_().neg_()
        model.save_pretrained(scratch)
        for name, layout in LAYOUTS.items():
            convert(Path(scratch), ROOT / "e2e" / "accuracy" / "testdata" / "int4" / name, layout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, help="the folder of a Llama in one file, with rows of whole groups")
    parser.add_argument("--work", type=Path, help="keeps the rounded models, which a later run reuses")
    parser.add_argument("layouts", nargs="*", default=list(LAYOUTS))
    args = parser.parse_args()
    if unknown := set(args.layouts) - set(LAYOUTS):
        parser.error(f"{', '.join(sorted(unknown))}: the layouts are {', '.join(LAYOUTS)}")
    if (args.model is None) != (args.work is None):
        parser.error("--model and --work go together")
    if args.model is None:
        write_fixtures()
        return
    folders = [args.work.resolve() / name for name in args.layouts]
    for folder in folders:
        if not (folder / "sums.json").exists():
            convert(args.model, folder, LAYOUTS[folder.name])
    environment = os.environ | {"LOCKSTEP_TEST_INT4": os.pathsep.join(map(str, folders))}
    command = ["go", "test", "-count=1", "-v", "-run", "TestFourBit", "./e2e/accuracy"]
    sys.exit(subprocess.run(command, cwd=ROOT, env=environment).returncode)


if __name__ == "__main__":
    main()
