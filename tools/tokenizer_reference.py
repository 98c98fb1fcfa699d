"""Record what Hugging Face's tokenizers do, for the tests of internal/text/tokenizer.

    python tools/tokenizer_reference.py internal/text/tokenizer/testdata/reference.json

It trains one small tokenizer for each supported pipeline, and adds two from the hub. For a larger comparison:

    python tools/tokenizer_reference.py --random 20000 big.json
    go test ./internal/text/tokenizer -run Reference -reference "$PWD/big.json"
"""

import argparse
import hashlib
import json
import random
import tempfile
import unicodedata
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer, PreTrainedTokenizerBase

Json = dict[str, Any]

HUB_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEXTS = [
    "",
    " ",
    "Hello world",
    "  Hello,  the world's   end \n\n\t 1. the\r\nrest  ",
    "I'M sure they'Re it'ſ 1234567 ٣٤ ½ x²   42",
    "cafe\u0301 café \u212b \u1112\u1161\u11ab ﬁ 日本語、テスト Привет",
    "👩\u200d👩\u200d👧 🇫🇷 a\u00a0b\u2028c\u0085d\u3000\u180e\ufeff\x00\x04\x1c\ufffd",
    "e" + "\u0301\u0323" * 20 + " a\u034f\u0301",
    "<s>the</s> the <s> ▁the▁ <0x41>",
    "a <left>  <right> \n b<word> <word>, <word>é <norm> x<norm>the <lef",
    "<|im_start|>user\nHi<|im_end|>\n<|endoftext|><extra><pad>",
    "<image>a<audio><video> <old> <OLD><older><tool>",
    "aaaaaaa....---- the--the - the",
]
RUNS = ["a", " ", "\n", "7", "é", " \n"]
RUN_LENGTH = 130_000


def train(tokenizer: Tokenizer, byte_level: bool) -> Tokenizer:
    alphabet = pre.ByteLevel.alphabet() if byte_level else []
    fallback = [] if byte_level else [f"<0x{b:02X}>" for b in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=380,
        special_tokens=["<unk>", "<s>", "</s>", *fallback],
        initial_alphabet=alphabet,
        max_token_length=8,
        show_progress=False,
    )
    corpus = [*TEXTS[2:5], TEXTS[-1], "the other thing is in there, in 2024 or 123", "café 日本 aaaaaaaa    x\n\n\n\n"]
    tokenizer.train_from_iterator(corpus, trainer)
    spec = json.loads(tokenizer.to_str())
    spec["added_tokens"] = spec["added_tokens"][:3]  # the fallback bytes are ordinary tokens
    if spec["model"]["ignore_merges"]:
        del spec["model"]["merges"][-40:]  # so that some tokens are reached only whole
    trained = Tokenizer.from_str(json.dumps(spec))
    trained.add_tokens(
        [
            AddedToken("<left>", lstrip=True, normalized=False),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("<word>", single_word=True, normalized=False),
            AddedToken("<norm>", normalized=True),
            AddedToken("<le", normalized=False),
        ]
    )
    return trained


def add_bos() -> processors.PostProcessor:
    return processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])


def byte_level(
    splits: list[pre.PreTokenizer], normalizer: normalizers.Normalizer | None = None, ignore_merges: bool = False
) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence(splits)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), add_bos()])
    return train(tokenizer, byte_level=True)


def sentence_piece(metaspace: pre.Metaspace | None = None, byte_fallback: bool = True) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback))
    if metaspace is None:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.pre_tokenizer = metaspace
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.post_processor = add_bos()
    return train(tokenizer, byte_level=False)


def word_piece(normalizer: normalizers.Normalizer, splitter: pre.PreTokenizer) -> Tokenizer:
    letters = "abcdefghilnorstuw1247.,'-<>é日\u1112\u1161"
    pieces = ["<unk>", "<s>", "</s>", "the", "hell", "##llo", "##re", "--", *letters, *[f"##{c}" for c in letters]]
    tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}, unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.decoder = decoders.WordPiece(cleanup=False)
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    return tokenizer


def small_pipelines(plain: Json) -> dict[str, tuple[Tokenizer, Json]]:
    """A config's keys that end in .json are other files."""
    bert = word_piece(normalizers.BertNormalizer(), pre.BertPreTokenizer())
    steps = [normalizers.Strip(), normalizers.Lowercase(), normalizers.Replace(Regex(r"\s{2,}|\d"), "-")]
    unaccented = normalizers.Sequence([normalizers.NFD(), normalizers.StripAccents()])
    marks = pre.Sequence([pre.WhitespaceSplit(), pre.Punctuation("contiguous")])
    own = {"video_token": "<video>", "image_token": "<image>", "extra_special_tokens": {"audio_token": "<audio>"}}
    size = bert.get_vocab_size()
    legacy = {
        "added_tokens.json": {"<old>": size, "<older>": size + 1},
        "special_tokens_map.json": {"pad_token": "<older>", "tool_token": {"content": "<tool>", "lstrip": True}},
    }
    return {
        "bert": (bert, plain),
        "F10 normalizers": (word_piece(normalizers.Sequence(steps), pre.Whitespace()), plain),
        "F10 punctuation": (word_piece(unaccented, marks), plain),
        "F5 own roles": (bert, plain | own),
        "F5 as saved": (bert, plain | {"model_specific_special_tokens": {"z_token": "<video>", "a_token": "<audio>"}}),
        "F5 older files": (bert, plain | legacy),
        "F5 split": (bert, plain | own | {"split_special_tokens": True}),
    }


def pipelines() -> dict[str, tuple[Tokenizer, Json]]:
    """Return each tokenizer with its tokenizer_config.json."""
    to_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    llama3 = pre.Split(Regex(LLAMA3_PATTERN), "isolated")
    qwen2 = pre.Split(Regex(LLAMA3_PATTERN.replace("{1,3}", "")), "isolated")
    others = [
        pre.Split("-", "merged_with_previous"),
        pre.Split(Regex("[.,]"), "contiguous"),
        pre.Split("\t", "removed"),
        pre.Split(Regex("[^x]+"), "removed", invert=True),
        pre.Digits(),
        pre.ByteLevel(add_prefix_space=True),
    ]
    plain: Json = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
    extra = {"pad_token": "<pad>", "additional_special_tokens": ["<extra>"]}
    llama2 = sentence_piece()
    return {
        "llama3": (byte_level([llama3, to_bytes], ignore_merges=True), plain | extra),
        "qwen2": (byte_level([qwen2, to_bytes], normalizers.NFC()), plain),
        "other splits": (byte_level(others, normalizers.NFKC()), plain),
        "llama2 file": (llama2, plain),
        "llama2 class": (llama2, {"tokenizer_class": "LlamaTokenizer", "add_bos_token": False}),
        "llama2 legacy": (llama2, {"tokenizer_class": "LlamaTokenizerFast", "legacy": True}),
        "metaspace": (sentence_piece(pre.Metaspace(prepend_scheme="first", split=False)), plain),
        "metaspace without fallback": (sentence_piece(pre.Metaspace(), byte_fallback=False), plain),
    } | small_pipelines(plain)


def random_texts(count: int) -> list[str]:
    rng = random.Random(0)
    assigned = [chr(c) for c in range(0x20000) if unicodedata.category(chr(c)) not in ("Cn", "Cs", "Co")]
    whole = "".join(TEXTS)

    def part() -> str:
        start = rng.randrange(len(whole))
        return rng.choice([whole[start : start + rng.randrange(14)], rng.choice(assigned), rng.choice(" \n'")])

    return ["".join(part() for _ in range(rng.randrange(12))) for _ in range(count)]


def record(tokenizer: PreTrainedTokenizerBase, texts: list[str]) -> Json:
    encoded = [tokenizer.encode(text) for text in texts]
    runs = {run: tokenizer.encode(run * RUN_LENGTH, add_special_tokens=False) for run in RUNS}
    return {
        "size": len(tokenizer),
        "eos": tokenizer.eos_token_id,
        "ids": encoded,
        "decoded": [tokenizer.decode(ids) for ids in encoded],
        "skipped": [tokenizer.decode(ids, skip_special_tokens=True) for ids in encoded],
        "runs": {run: hashlib.sha256(" ".join(map(str, ids)).encode()).hexdigest() for run, ids in runs.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--random", type=int, default=8, help="how many random texts to add")
    parser.add_argument("--folder", type=Path, action="append", default=[], help="another tokenizer, such as Gemma's")
    args = parser.parse_args()
    texts = TEXTS + random_texts(args.random)
    entries = [{"name": name} | record(AutoTokenizer.from_pretrained(name), texts) for name in HUB_MODELS]
    for name, (tokenizer, config) in pipelines().items():
        files = {key: value for key, value in config.items() if key.endswith(".json")}
        settings = {key: value for key, value in config.items() if key not in files}
        files |= {"tokenizer.json": json.loads(tokenizer.to_str()), "tokenizer_config.json": settings}
        with tempfile.TemporaryDirectory() as folder:
            for file, content in files.items():
                Path(folder, file).write_text(json.dumps(content))
            entries.append({"name": name, "files": files} | record(AutoTokenizer.from_pretrained(folder), texts))
    for path in args.folder:
        files = {file.name: json.loads(file.read_text()) for file in path.glob("tokenizer*.json")}
        entries.append({"name": str(path), "files": files} | record(AutoTokenizer.from_pretrained(path), texts))
    lines = ",\n".join(json.dumps(entry, ensure_ascii=False, separators=(",", ":")) for entry in entries)
    head = f'"run_length":{RUN_LENGTH},"texts":{json.dumps(texts)}'
    args.output.write_text(f'{{{head},"tokenizers":[\n{lines}\n]}}\n', encoding="utf-8")


if __name__ == "__main__":
    main()
