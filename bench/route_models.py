"""Writes the copies of a Llama-architecture chat model that routes.py serves. It needs `pip install gguf`.

The copies cost what a trained model of their kind and size would, but only chat.gguf gives useful answers.
"""

import argparse
from pathlib import Path
from typing import Any

import gguf  # type: ignore[import-not-found, unused-ignore]
import numpy as np
from numpy.typing import NDArray

RERANK_TEMPLATE = "Query: {query}\nDocument: {document}\nRelevant:"


class Original:
    def __init__(self, path: Path) -> None:
        self.reader = gguf.GGUFReader(path)
        fields = self.reader.fields.items()
        self.values = {key: field.contents() for key, field in fields if not key.startswith("GGUF.")}
        if self.values.pop("general.architecture") != "llama":
            raise ValueError("its architecture is not llama")
        self.tensors = {each.name: (each.data, each.tensor_type) for each in self.reader.tensors}

    def shrink(self) -> None:
        """Keeps the vocabulary, one layer and one head's width, so that little but the server is timed."""
        width = self.values["llama.embedding_length"] // self.values["llama.attention.head_count"]
        for name, value in {
            "block_count": 1,
            "attention.head_count": 1,
            "attention.head_count_kv": 1,
            "embedding_length": width,
            "feed_forward_length": width,
        }.items():
            self.values[f"llama.{name}"] = value
        self.tensors = {}
        for tensor in self.reader.tensors:
            in_layer = tensor.name.startswith("blk.")
            if not in_layer or tensor.name.startswith("blk.0."):
                rows = tensor.data[:width] if in_layer and tensor.data.ndim == 2 else tensor.data
                data = rows[..., : tensor.data.shape[-1] * width // int(tensor.shape[0])]
                self.tensors[tensor.name] = data.copy(), tensor.tensor_type
        # Such a model babbles, and llama-server fails on a broken character. So only ASCII is made likely.
        is_other = [not token.lstrip("Ġ").isascii() for token in self.values["tokenizer.ggml.tokens"]]
        self.tensors.get("output.weight", self.tensors["token_embd.weight"])[0][is_other] = 0

    def copy(
        self,
        path: Path,
        keys: dict[str, int | str],
        architecture: str = "llama",
        tensors: dict[str, NDArray[np.float32]] | None = None,
    ) -> None:
        """Writes the model with these keys and tensors added."""
        writer: Any = gguf.GGUFWriter(path, architecture)
        for key, value in self.values.items():
            renamed = architecture + key.removeprefix("llama") if key.startswith("llama.") else key
            writer.add_key_value(renamed, value, *self.reader.fields[key].types)
        for key, value in keys.items():
            (writer.add_string if isinstance(value, str) else writer.add_uint32)(key, value)
        if tensors and "cls.output.weight" in tensors:
            writer.add_classifier_output_labels(["yes", "no"])
        for name, (data, kind) in self.tensors.items():
            writer.add_tensor(name, data, raw_dtype=kind)
        for name, weights in (tensors or {}).items():
            writer.add_tensor(name, weights)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def fill_in_keys(self) -> dict[str, int | str]:
        """Gives the fill-in roles to the last three control tokens."""
        kinds = self.values["tokenizer.ggml.token_type"]
        spare = [token for token, kind in enumerate(kinds) if kind == gguf.TokenType.CONTROL][-3:]
        roles = zip(("pre", "suf", "mid"), spare, strict=True)
        return {f"tokenizer.ggml.fim_{role}_token_id": token for role, token in roles}

    def reranker_tensors(self) -> dict[str, NDArray[np.float32]]:
        """Returns a random classifier, and the norms that Qwen3 has and Llama lacks."""
        width = self.values["llama.embedding_length"]
        ones = np.ones(width // self.values["llama.attention.head_count"], np.float32)
        layers = range(self.values["llama.block_count"])
        norms = {f"blk.{layer}.attn_{part}_norm.weight": ones for layer in layers for part in "qk"}
        classifier = np.random.default_rng(0).standard_normal((2, width)) / width
        return norms | {"cls.output.weight": classifier.astype(np.float32)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file, such as SmolLM2-135M-Instruct's")
    parser.add_argument("folder", type=Path, help="where the four copies go")
    parser.add_argument("--tiny", action="store_true", help="keep one narrow layer and the whole vocabulary")
    args = parser.parse_args()
    try:
        model = Original(args.model)
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {args.model}: {error}")

    if args.tiny:
        model.shrink()
    args.folder.mkdir(parents=True, exist_ok=True)
    model.copy(args.folder / "chat.gguf", {})
    model.copy(args.folder / "infill.gguf", model.fill_in_keys())
    model.copy(args.folder / "embed.gguf", {"llama.pooling_type": gguf.PoolingType.LAST})
    # llama.cpp reads no classifier from a Llama file, so the reranker is labelled as Qwen3.
    keys = {"qwen3.pooling_type": gguf.PoolingType.RANK, "tokenizer.chat_template.rerank": RERANK_TEMPLATE}
    model.copy(args.folder / "rerank.gguf", keys, "qwen3", model.reranker_tensors())


if __name__ == "__main__":
    main()
