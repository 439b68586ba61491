"""Stand-ins with the shapes and formats of gpt-oss and Gemma 4. They have no drafter.

They tell the same story as Flash-Next's, in the first columns of a wider residual stream. Their routing is
made up: it has the locality that was fitted to Flash-Next's traces, not to any of these models'.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from math import sqrt

import numpy as np

from . import formats as f
from . import story as s
from .formats import Floats, Format
from .gguf_file import Tensor, Value
from .model import NUDGE, Storyteller, stream_rms


@dataclass
class Family(Storyteller):
    experts: int

    @abstractmethod
    def keys(self) -> dict[str, Value]:
        """Without the architecture's prefix."""

    @abstractmethod
    def layer(self, at: str, layer: int) -> Iterator[Tensor]: ...

    @property
    def unit(self) -> float:
        return 1 / sqrt(self.hidden)

    def metadata(self, architecture: str) -> dict[str, Value]:
        shared: dict[str, Value] = {
            "block_count": self.layers,
            "embedding_length": self.hidden,
            "expert_count": self.experts,
        }
        named = {f"{architecture}.{key}": value for key, value in (shared | self.keys()).items()}
        return {"general.architecture": architecture, "general.name": f"{architecture} stand-in", **named}

    def tensors(self) -> Iterator[Tensor]:
        yield self.norm("output_norm", self.hidden)
        for layer in range(self.layers):
            yield from self.layer(f"blk.{layer}.", layer)

    def router(self, at: str, layer: int) -> Tensor:
        weights = s.router(layer, self.experts, self.rng) * np.float32(self.rms(layer))
        return self.exact(at + "ffn_gate_inp.weight", f.F32, self.widened(weights))

    def rms(self, layer: int) -> float:
        return stream_rms(layer, hidden=self.hidden)

    def floats(self, name: str, values: Floats) -> Tensor:
        return self.exact(name, f.F32, values)


@dataclass
class GptOss(Family):
    """As in the published MXFP4 files, everything dense is Q8_0."""

    hidden = 2880
    vocabulary_size = 201_088
    table_format = f.Q8_0

    def keys(self) -> dict[str, Value]:
        return {
            "context_length": 131_072,
            "feed_forward_length": self.hidden,
            "expert_feed_forward_length": self.hidden,
            "expert_used_count": 4,
            "attention.head_count": 64,
            "attention.head_count_kv": 8,
            "attention.key_length": 64,
            "attention.value_length": 64,
            "attention.sliding_window": 128,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.freq_base": 150_000.0,
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 32.0,
            "rope.scaling.original_context_length": 4096,
        }

    def layer(self, at: str, layer: int) -> Iterator[Tensor]:
        wide = self.hidden
        yield self.norm(at + "attn_norm", wide)
        for name, columns, rows, rms in (
            ("q", wide, 4096, self.unit),
            ("k", wide, 512, self.unit),
            ("v", wide, 512, self.unit),
            ("output", 4096, wide, NUDGE / 64),
        ):
            yield self.noise(f"{at}attn_{name}.weight", (columns, rows), f.Q8_0, rms)
            yield self.floats(f"{at}attn_{name}.bias", self.normal((rows,), NUDGE / 10))
        yield self.floats(at + "attn_sinks.weight", self.normal((64,), 1.0))
        yield self.norm(at + "post_attention_norm", wide)
        yield self.router(at, layer)
        yield self.floats(at + "ffn_gate_inp.bias", self.normal((self.experts,), 0.01))
        yield self.down(at, layer)
        for name in "gate", "up":
            yield self.noise(f"{at}ffn_{name}_exps.weight", (wide, wide, self.experts), f.MXFP4, self.unit)
        for name in "gate", "up", "down":
            yield self.floats(f"{at}ffn_{name}_exps.bias", self.normal((self.experts, wide), NUDGE / 10))

    def down(self, at: str, layer: int) -> Tensor:
        """The experts also write the next layer's surprise, at about unit rms."""
        loud = 2 * self.unit  # the weighted sum of four experts' hidden values has an rms near one half
        surprise = s.surprise(layer + 1)
        bands = (
            (surprise.start, loud * NUDGE),
            (s.SURPRISE_WIDTH, loud),
            (self.hidden - surprise.stop, loud * NUDGE),
        )
        pieces = [
            piece
            for _ in range(self.experts)
            for rows, rms in bands
            for piece in f.random_pieces(f.MXFP4, rms, rows * self.hidden, self.rng)
        ]
        return Tensor(at + "ffn_down_exps.weight", (self.hidden, self.hidden, self.experts), f.MXFP4, pieces)


@dataclass
class Gemma4(Family):
    """Like a Q4_K_M file, in which rows that 256 does not divide are Q5_0 or Q8_0.

    Unlike the real model, it has a head apart from its embeddings, and both are Q5_K.
    """

    hidden = 2816
    vocabulary_size = 262_144
    embedding_scale = sqrt(hidden)

    def keys(self) -> dict[str, Value]:
        slides = np.arange(self.layers) % 6 != 5
        keys: dict[str, Value] = {
            "context_length": 262_144,
            "feed_forward_length": 2112,
            "expert_feed_forward_length": 704,
            "expert_used_count": 8,
            "embedding_length_per_layer_input": 0,
            "final_logit_softcapping": 30.0,
            "attention.head_count": 16,
            "attention.head_count_kv": np.where(slides, 8, 2).astype(np.int32),
            "attention.sliding_window": 1024,
            "attention.sliding_window_pattern": slides,
            "attention.shared_kv_layers": 0,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.freq_base": 1e6,
            "rope.freq_base_swa": 1e4,
        }
        for name in "attention.key_length", "attention.value_length", "rope.dimension_count":
            keys |= {name: 512, name + "_swa": 256}
        return keys

    def tensors(self) -> Iterator[Tensor]:
        yield self.floats("rope_freqs.weight", np.where(np.arange(256) < 64, 1, 1e30).astype(np.float32))
        yield from super().tensors()

    def layer(self, at: str, layer: int) -> Iterator[Tensor]:
        for name in "attn_norm", "ffn_norm", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2":
            yield self.norm(at + name, self.hidden)
        yield from self.attention(at, slides=layer % 6 != 5)
        down = f.Q8_0 if layer % 2 else f.Q5_0
        yield self.noise(at + "ffn_gate.weight", (self.hidden, 2112), f.Q4_K, self.unit)
        yield self.noise(at + "ffn_up.weight", (self.hidden, 2112), f.Q4_K, self.unit)
        yield self.noise(at + "ffn_down.weight", (2112, self.hidden), down, self.unit)
        yield from self.routed(at, layer, down)
        gains = np.full(self.hidden, NUDGE, np.float32)
        gains[s.surprise(layer + 1)] = 1
        yield self.floats(at + "post_ffw_norm.weight", gains)
        yield self.floats(at + "layer_output_scale.weight", np.ones(1, np.float32))

    def attention(self, at: str, slides: bool) -> Iterator[Tensor]:
        size, kv_heads = (256, 8) if slides else (512, 2)
        yield self.noise(at + "attn_q.weight", (self.hidden, 16 * size), f.Q4_K, self.unit)
        yield self.noise(at + "attn_k.weight", (self.hidden, kv_heads * size), f.Q4_K, self.unit)
        if slides:
            yield self.noise(at + "attn_v.weight", (self.hidden, kv_heads * size), f.Q6_K, self.unit)
        yield self.noise(at + "attn_output.weight", (16 * size, self.hidden), f.Q4_K, self.unit)
        yield self.norm(at + "attn_q_norm", size)
        yield self.norm(at + "attn_k_norm", size, 1 / sqrt(size))
        yield self.norm(at + "post_attention_norm", self.hidden, NUDGE)

    def routed(self, at: str, layer: int, down: Format) -> Iterator[Tensor]:
        yield self.router(at, layer)
        yield self.floats(at + "ffn_gate_inp.scale", np.full(self.hidden, sqrt(self.hidden), np.float32))
        yield self.noise(at + "ffn_gate_up_exps.weight", (self.hidden, 1408, self.experts), f.Q4_K, self.unit)
        yield self.noise(at + "ffn_down_exps.weight", (704, self.hidden, self.experts), down, self.unit)
        yield self.floats(at + "ffn_down_exps.scale", np.ones(self.experts, np.float32))


# By flavour: the architecture, its class, and the real numbers of layers and experts.
FAMILIES: dict[str, tuple[str, type[GptOss] | type[Gemma4], int, int]] = {
    "gpt-oss-120b": ("gpt-oss", GptOss, 36, 128),
    "gpt-oss-20b": ("gpt-oss", GptOss, 24, 32),
    "gemma4-26b-a4b": ("gemma4", Gemma4, 30, 128),
}
