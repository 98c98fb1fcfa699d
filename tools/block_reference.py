"""Write the reference for the block types that `go test ./internal/engine/cpu` checks, from gguf and torch.

pip install gguf torch
python tools/block_reference.py
"""

import base64
import hashlib
import json
from pathlib import Path

import gguf
import numpy as np
import torch

OUTPUT = Path(__file__).resolve().parent.parent / "internal" / "engine" / "cpu" / "testdata" / "blocks.json"
TYPES = ["Q8_0", "Q4_0", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
CODEBOOK_TYPES = ["IQ3_S", "IQ3_XXS", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ1_S", "IQ1_M"]
COMPACT_TYPES = ["Q2_K", "Q3_K", "MXFP4", *CODEBOOK_TYPES]
WEIGHTS = 768
BLOCK = 32
E4M3_RUN = 128


def row(stored: bytes, values: np.ndarray) -> dict[str, str]:
    return {
        "Stored": base64.b64encode(stored).decode(),
        "SHA256": hashlib.sha256(values.astype("<f4").tobytes()).hexdigest(),
    }


def ggml_row(name: str, random: np.random.Generator) -> dict[str, str]:
    """Make blocks of random bytes, which reach codes and scales that no quantizer writes."""
    kind = gguf.GGMLQuantizationType[name]
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    while True:
        stored = random.integers(0, 256, WEIGHTS // block_weights * block_bytes, dtype=np.uint8)
        if name == "MXFP4":
            stored[: 3 * block_bytes : block_bytes] = [0, 1, 2]  # the first two scales are subnormal
        with np.errstate(invalid="ignore", over="ignore"):
            values = gguf.dequantize(stored, kind)
        if np.isfinite(values).all():
            return row(stored.tobytes(), values)


def codebook(name: str) -> str:
    """Hash a codebook as signed bytes. An IQ1 weight with the positive delta is a whole number of eighths."""
    quant = getattr(gguf.quants, name)
    quant.init_grid()
    integers = 8 * (quant.grid + quant.delta) if name.startswith("IQ1") else quant.grid
    return hashlib.sha256(integers.astype(np.int8).tobytes()).hexdigest()


def int4_row(random: np.random.Generator, group: int) -> dict[str, str]:
    """Make blocks with float16 scales of either sign, and with every zero point."""
    codes = random.integers(0, 16, (WEIGHTS // BLOCK, BLOCK), dtype=np.uint8)
    scales = random.standard_normal((WEIGHTS // group, 1)).astype(np.float16).astype("<f4").repeat(group // BLOCK, 0)
    zeros = (15 - np.arange(WEIGHTS // group, dtype="<u4") % 16)[:, None].repeat(group // BLOCK, 0)
    heads = (scales.view("<u4") | zeros).view(np.uint8)
    values = (codes.astype(np.float32) - zeros.astype(np.float32)) * scales
    return row(np.hstack([heads, codes[:, ::2] | codes[:, 1::2] << 4]).tobytes(), values)


def e4m3_row(random: np.random.Generator) -> dict[str, str]:
    """Make blocks that have every code but the two NaNs."""
    finite = [code for code in range(256) if code % 128 != 127]
    codes = np.resize(random.permutation(finite), (WEIGHTS // BLOCK, BLOCK)).astype(np.uint8)
    scales = random.random((WEIGHTS // E4M3_RUN, 1)).astype("<f4").repeat(E4M3_RUN // BLOCK, axis=0)
    values = torch.from_numpy(codes).view(torch.float8_e4m3fn).float().numpy() * scales
    return row(np.hstack([scales.view(np.uint8), codes]).tobytes(), values)


def e4m3_rounding() -> dict[str, str]:
    """Convert every value, every tie between two, and the float32s beside each of those."""
    exact = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    points = torch.cat([exact, (exact[1:] + exact[:-1]) / 2, torch.tensor([464, 480, 1e30])])
    inputs = torch.cat([points, -points.nextafter(torch.tensor(0.0)), points.nextafter(torch.tensor(torch.inf))])
    codes = inputs.clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
    return {
        name: base64.b64encode(x.numpy().tobytes()).decode() for name, x in {"Floats": inputs, "Codes": codes}.items()
    }


def main() -> None:
    random = np.random.default_rng(1)
    rows = {name: ggml_row(name, random) for name in TYPES} | {"F8_E4M3": e4m3_row(random)}
    rows |= {name: ggml_row(name, random) for name in COMPACT_TYPES}
    rows |= {f"INT4_G{group}": int4_row(random, group) for group in (32, 128)}
    codebooks = {name: codebook(name) for name in CODEBOOK_TYPES}
    reference = {"Weights": WEIGHTS, "Rows": rows, "Codebooks": codebooks, "Rounding": e4m3_rounding()}
    OUTPUT.write_text(json.dumps(reference, indent=1) + "\n")


if __name__ == "__main__":
    main()
