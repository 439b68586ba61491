"""Writes tiny checkpoints with transformers, and what llama.cpp's converter makes of each."""

import argparse
import json
import shutil
import sys
from pathlib import Path

import torch
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

SHARED = {
    "vocab_size": 272,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "tie_word_embeddings": True,
    "bos_token_id": 260,
    "eos_token_id": 261,
}
LLAMA = {
    "num_hidden_layers": 2,
    "intermediate_size": 40,
    "tie_word_embeddings": False,
    "rope_parameters": {
        "rope_type": "llama3",
        "rope_theta": 500.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
}
GRANITE = {
    "num_local_experts": 3,
    "num_experts_per_tok": 2,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "attention_multiplier": 0.125,
    "logits_scaling": 6.0,
}
QWEN_MOE = {
    "num_experts": 3,
    "num_experts_per_tok": 2,
    "intermediate_size": 96,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
    "head_dim": 8,
}
# Model type: settings, stored type, pre-tokenizer, converted formats.
CASES = {
    "llama": (LLAMA, torch.bfloat16, "llama-bpe", ["Q8_0", "F16", "Q4_0"]),
    "granitemoe": (GRANITE, torch.float32, "gpt-2", ["Q8_0"]),
    "qwen3": ({"head_dim": 16}, torch.float16, "qwen2", ["Q8_0"]),
    "qwen3_moe": (QWEN_MOE, torch.bfloat16, "qwen2", ["Q8_0"]),
}


def save_tokenizer(folder, pre):
    merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("i", "n")]
    words = sorted(pre_tokenizers.ByteLevel.alphabet()) + [a + b for a, b in merges]
    tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, merges))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pre == "gpt-2")
    if pre != "gpt-2":
        pattern = PRETOKENIZE_REGEX if pre == "qwen2" else TikTokenConverter().pattern
        split = pre_tokenizers.Split(Regex(pattern), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, tokenizer.pre_tokenizer])
    tokenizer.add_special_tokens(["<|begin|>", "<|end|>", "<pad>"])
    tokenizer.add_tokens([AddedToken("<think>"), AddedToken("<|unflagged|>")])
    if pre == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    if pre == "llama-bpe":
        tokenizer.post_processor = processors.TemplateProcessing(
            "<|begin|> $A", special_tokens=[("<|begin|>", 260)]
        )
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<|begin|>",
        eos_token="<|end|>",
        pad_token="<pad>",
        chat_template="{% for m in messages %}{{ m.role }}:\n{{ m.content }}<|end|>{% endfor %}",
    ).save_pretrained(folder, save_jinja_files=pre == "llama-bpe")
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()), ensure_ascii=False, separators=(",", ":")))


def save_model(folder, model_type, settings, dtype):
    torch.manual_seed(1)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **SHARED | settings))
    with torch.no_grad():
        for weights in model.parameters():
            weights.normal_(std=0.2)
        # Rows on which quantisers differ: zeros, exact halves, and equal extremes of both signs.
        embedding = model.get_input_embeddings().weight
        embedding[0] = 0
        embedding[1] = torch.arange(32) - 15.5
        embedding[2] = torch.cat([torch.tensor([127.0]), torch.arange(31) - 15.5])
    model.to(dtype).save_pretrained(folder, max_shard_size="36KB" if model_type == "llama" else "1GB")


def convert(folder, pre, quant):
    import gguf
    from conversion import get_model_class

    base = get_model_class(json.loads((folder / "config.json").read_text())["architectures"][0])

    class Converter(base):
        model_arch = base.model_arch

        def get_vocab_base_pre(self, tokenizer):
            return pre  # the converter recognises only published vocabularies

        def tensor_force_quant(self, name, new_name, bid, n_dims):
            return quant == "Q4_0" and gguf.GGMLQuantizationType.Q4_0

    output = folder.with_name(f"{folder.name}-{quant}.gguf")
    Converter(folder, gguf.LlamaFileType[f"MOSTLY_{quant}"], output, eager=True).write()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="tests/data/checkpoints")
    parser.add_argument("--llama-cpp", type=Path, required=True, help="llama.cpp's source folder")
    arguments = parser.parse_args()
    sys.path[:0] = [str(arguments.llama_cpp), str(arguments.llama_cpp / "gguf-py")]
    for model_type, (settings, dtype, pre, quants) in CASES.items():
        folder = arguments.output / model_type
        shutil.rmtree(folder, ignore_errors=True)
        save_model(folder, model_type, settings, dtype)
        save_tokenizer(folder, pre)
        for quant in quants:
            convert(folder, pre, quant)


if __name__ == "__main__":
    main()
