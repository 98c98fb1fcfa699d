"""Writes qwen35.json with tokenizers 0.22: python qwen35.py > qwen35.json"""
import json
import random
import unicodedata

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

# This is the pattern of transformers' Qwen3_5Tokenizer.
PATTERN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
PATTERN += r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
PIECES = ["x", "Q", "'S", "'ll", "7", " ", " ", "\n", "\r\n", "\t", "!", "."]
PIECES += ["क", "ि", "्", "น", "้", "\u0301", "\u20e3", "\ufe0f", "❤", "中"]

random.seed(1)
texts = ["नमस्ते दुनिया", "น้ำที่นี่", "مَرْحَبًا", "I'LL pay 12 ❤️!\n\n  ok"]
texts += ["".join(random.choices(PIECES, k=12)) for _ in range(100)]
# A GGUF vocabulary has no normalizer, so the texts are normal already.
texts = [unicodedata.normalize("NFC", text) for text in texts]

# The merges are learned from whole texts, so that a missing cut changes the ids, as an extra one does.
byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
tokenizer = Tokenizer(models.BPE())
tokenizer.pre_tokenizer = byte_level
tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=400, show_progress=False))
tokenizer.normalizer = normalizers.NFC()
tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(PATTERN), "isolated"), byte_level])
tokenizer.decoder = decoders.ByteLevel()
ids = [tokenizer.encode(text).ids for text in texts]
recorded = {"file": json.loads(tokenizer.to_str()), "texts": texts, "ids": ids}
print(json.dumps(recorded, ensure_ascii=False, separators=(",", ":")))
