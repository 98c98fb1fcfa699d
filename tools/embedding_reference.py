"""Record what sentence-transformers gives, for `go test ./e2e/embeddings`.

    pip install torch sentence-transformers
    python tools/embedding_reference.py LLAMA_CPP

It asks three models of the hub, and saves and asks small random ones for the decoders and the other kinds of pooling.
"""

import argparse
import base64
import json
import random
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, PreTrainedTokenizerFast

Json = dict[str, Any]

TESTDATA = Path(__file__).parent.parent / "e2e" / "embeddings" / "testdata"
HUB_EMBEDDERS = ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"]
HUB_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How many people live in Berlin?"
SENTENCES = [
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
    "Berlin is well known for its museums.",
    "About 3.7 million people call the German capital home, though the count is disputed.",
    "New York City has more residents than any other city of the United States.",
    "Many people who work in Berlin live in Potsdam.",
    "The naïve café owner didn't serve İstanbul's crème brûlée!",
    "東京は日本の首都です。 Привет, мир! 👩\u200d👩\u200d👧",
    "def add(a, b):\n\treturn a+b  # [SEP] is a special token",
    "a",
    "",
]
SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "intermediate_size": 40,
    "max_position_embeddings": 640,
    "pad_token_id": 0,
}
DECODER = {"num_key_value_heads": 2, "head_dim": 12}


def texts() -> list[str]:
    """Give short texts, and long ones of which the last is past every model's length."""
    rng = random.Random(0)
    return SENTENCES + [" ".join(rng.choices(SENTENCES[:7], k=count)) for count in (4, 9, 20, 60)]


def small_tokenizer() -> PreTrainedTokenizerFast:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A <end>", pair="$A <end> $B:1 <end>:1", special_tokens=[("<end>", 1)]
    )
    trainer = trainers.BpeTrainer(vocab_size=200, special_tokens=["<pad>", "<end>"], show_progress=False)
    tokenizer.train_from_iterator([*SENTENCES, QUERY, "query: "], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<end>")


def save_random(folder: str, maker: type, model_type: str, settings: Json) -> None:
    tokenizer = small_tokenizer()
    config = AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **SIZES, **settings)
    model = maker.from_config(config)  # type: ignore[attr-defined]
    for name, parameter in model.named_parameters():
        is_gain = "norm" in name.lower() and name.endswith("weight")
        parameter.data = torch.normal(float(is_gain), 0.2, parameter.shape)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_embedder(name: str, model_type: str, settings: Json, pooling: str, normalizes: bool, prompt: str = "") -> Path:
    with tempfile.TemporaryDirectory() as folder:
        save_random(folder, AutoModel, model_type, settings)
        steps = [modules.Transformer(folder, max_seq_length=600), modules.Pooling(SIZES["hidden_size"], pooling)]
        steps += [modules.Normalize()] if normalizes else []
        model = SentenceTransformer(
            modules=steps, prompts={"query": prompt}, default_prompt_name="query" if prompt else None
        )
        model.save(str(TESTDATA / name), create_model_card=False)
    return TESTDATA / name


def save_reranker(name: str, model_type: str, settings: Json) -> Path:
    with tempfile.TemporaryDirectory() as folder:
        save_random(folder, AutoModelForSequenceClassification, model_type, settings | {"num_labels": 1})
        CrossEncoder(folder).save(str(TESTDATA / name), create_model_card=False)
    return TESTDATA / name


def embed(name: str, source: str | Path) -> Json:
    model = SentenceTransformer(str(source))
    vectors = [model.encode(text).astype("<f4").tobytes() for text in texts()]
    return {"model": name, "length": model.max_seq_length, "vectors": [base64.b64encode(v).decode() for v in vectors]}


def rerank(name: str, source: str | Path) -> Json:
    model = CrossEncoder(str(source))
    long = texts()[-2]
    return {
        "model": name,
        "length": model.max_seq_length,
        "scores": [float(model.predict((QUERY, text))) for text in texts()],
        "long_query_scores": [float(model.predict((long, text))) for text in texts()[-4:]],
    }


def convert(source: Path, folder: Path) -> None:
    """Run llama.cpp's converter, which by itself accepts only the vocabularies that it knows."""
    script = str(source / "convert_hf_to_gguf.py")
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    arguments = [script, str(folder), "--outtype", "f16", "--outfile", f"{folder}.gguf"]
    with (
        mock.patch("conversion.base.TextModel.get_vocab_base_pre", return_value="bert-bge"),
        mock.patch("sys.argv", arguments),
    ):
        runpy.run_path(script, run_name="__main__")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="the folder of llama.cpp's source")
    source = parser.parse_args().source
    torch.manual_seed(0)
    shutil.rmtree(TESTDATA, ignore_errors=True)
    small = [
        save_embedder("bert-cls", "bert", {"hidden_act": "gelu_new"}, "cls", normalizes=False),
        save_embedder("qwen3-last", "qwen3", DECODER, "lasttoken", normalizes=True, prompt="query: "),
        save_embedder("llama-mean", "llama", DECODER, "mean", normalizes=False),
    ]
    reranker = save_reranker("qwen3-reranker", "qwen3", DECODER)
    entries = [embed(name, name) for name in HUB_EMBEDDERS] + [embed(path.name, path) for path in small]
    entries += [rerank(HUB_RERANKER, HUB_RERANKER), rerank(reranker.name, reranker)]
    reference = {"query": QUERY, "texts": texts(), "models": entries}
    (TESTDATA / "reference.json").write_text(json.dumps(reference, indent=1) + "\n")
    convert(source, small[0])


if __name__ == "__main__":
    main()
