"""Writes tests/data/text/families.json: a small BPE, and what `tokenizers` makes of texts with it.

The BPE is trained without pre-tokenization, so its merges cross every word boundary, and any wrong split
changes the tokens.
"""

import json
import random
from pathlib import Path

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

DATA = Path(__file__).parent.parent / "data" / "text"

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?"
SPACES = r"+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CASED_WORDS = "|".join(
    rf"[^\r\n\p{{L}}\p{{N}}]?{letters}(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    for letters in (f"{UPPER}*{LOWER}+", f"{UPPER}+{LOWER}*")
)
FAMILIES = {
    "qwen35": [ENDINGS + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]" + SPACES],
    "qwen2": [ENDINGS + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]" + SPACES],
    "llama-bpe": [ENDINGS + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]" + SPACES],
    "gpt-4o": [CASED_WORDS + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"],
    "smollm": [r"\p{N}", GPT2],
    "refact": [r"\p{N}", GPT2],
    "gpt-2": [GPT2],
    "default": [r"[\p{P}\$\+<=>\^~\|]+", GPT2, r"\p{N}+", "[0-9][0-9][0-9]"],
}
UNMERGED_WORD = "Ġunmerged"  # A token that no merge makes: only llama-bpe and gpt-4o find it.
FRAGMENTS = [
    *" \n\r\t\x1c\x85\xa0\u180e\u2028\u3000.,$=e1½中😀",
    *("  ", "the", "'s", "'LL", "'\u017f", "12345", " unmerged"),
    # Marks to reorder and compose, Hangul to join or leave, and characters that NFC replaces or splits.
    *"\u0301\u0323\u0338\u0344\u093f\u0915\u0958\u1100\u1161\u11a7\u11a8\uac00\u212b\u1f82\u0f73",
]
BYTES = b"a\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xe2\xed\xef\xf0\xf4\xf5\xff"


def train(texts):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=800, initial_alphabet=alphabet, max_token_length=7, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"] | {UNMERGED_WORD: len(model["vocab"])}, [tuple(pair) for pair in model["merges"]]


def family_tokenizer(name, vocabulary, merges):
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=name in ("llama-bpe", "gpt-4o")))
    if name.startswith("qwen"):
        tokenizer.normalizer = normalizers.NFC()
    cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in FAMILIES[name]]
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*cuts, spelling])
    return tokenizer


def character_cases(texts, chance):
    """A BPE over characters, as Gemma 4 has. Characters that it was not trained on fall back to bytes."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    trainer = trainers.BpeTrainer(vocab_size=300, max_token_length=5, show_progress=False)
    tokenizer.train_from_iterator([text.replace("😀", "").replace("$", "") for text in texts], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    tokens = [f"<0x{byte:02X}>" for byte in range(256)] + sorted(model["vocab"], key=model["vocab"].get)
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer.model = models.BPE({token: id for id, token in enumerate(tokens)}, merges, byte_fallback=True)
    # The repeated token makes a text that is one word, longer than the window in which words are merged.
    longest = max(tokens[256:], key=lambda token: len(token.encode()) * (token[0] == token[-1]))
    more = ["a▁ b\0", "".join(chance.choices(FRAGMENTS, k=300)), longest[:-1] * 700]
    return {
        "tokens": tokens,
        "merges": [" ".join(pair) for pair in merges],
        "more_texts": more,
        "ids": [encoding.ids for encoding in tokenizer.encode_batch(texts + more)],
    }


def main():
    chance = random.Random(1)
    texts = ["".join(chance.choices(FRAGMENTS, k=50)) for _ in range(24)]
    texts += [
        "\uac00\u11a7 \u1100\u1161\u11a8",
        "e\u0301\u0323 =\u0338",
        " \u180e\u180e e",
        "the unmerged 12345",
        "theLLthe LLthe'LL the's ./\n/the $\n//",
    ]
    vocabulary, merges = train(texts)
    broken = [bytes(chance.choices(BYTES, k=12)) for _ in range(80)]
    cases = {
        "tokens": sorted(vocabulary, key=vocabulary.get),
        "merges": [" ".join(pair) for pair in merges],
        "texts": texts,
        "ids": {
            name: [
                encoding.ids for encoding in family_tokenizer(name, vocabulary, merges).encode_batch(texts)
            ]
            for name in FAMILIES
        },
        "broken": [{"bytes": list(raw), "text": raw.decode(errors="replace")} for raw in broken],
        "characters": character_cases(texts, chance),
    }
    text = json.dumps(cases, ensure_ascii=False, separators=(",", ":"))
    (DATA / "families.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
