"""The stand-in's metadata and tensors.

Every sub-layer does its full arithmetic on inputs of unit rms, but adds little to the residual
stream, so the story in the embeddings reaches every router and the head.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from math import prod, sqrt
from typing import ClassVar

import numpy as np

from . import formats as f
from . import story as s
from . import vocabulary
from .formats import Bytes, Floats, Format
from .gguf_file import Tensor, Value
from .story import HIDDEN, Story

LAYERS, WIDE, MIXER_RANK, EXPERT_WIDTH = 48, 4 * HIDDEN, 320, 640
NUDGE = 0.03  # rms that one sub-layer adds to the stream
OPEN_GATE = 8.0  # silu is linear there
UNIT = 1 / sqrt(HIDDEN)  # weight rms that keeps a unit input at unit rms


@dataclass(frozen=True)
class Flavour:
    """The formats of one published file. Experts: how many layers use each."""

    gate_up: dict[Format, int]
    down: dict[Format, int]
    dense: tuple[Format, ...]


SMALL_DENSE = (f.Q3_K, f.IQ4_XS, f.Q4_K, f.IQ3_S)
FLAVOURS = {
    "Q2_0": Flavour({f.Q2_0: 48}, {f.Q2_0: 48}, SMALL_DENSE),
    "IQ2_XS": Flavour({f.IQ2_S: 34, f.IQ2_XXS: 11, f.IQ1_M: 3}, {f.Q2_0: 48}, SMALL_DENSE),
    "IQ3_XXS": Flavour(
        {f.IQ3_S: 13, f.IQ2_S: 10, f.IQ2_XS: 10, f.IQ2_XXS: 9, f.IQ3_XXS: 6},
        {f.Q2_0: 30, f.IQ4_NL: 18},
        (f.Q4_K, f.Q5_K, f.Q6_K, f.IQ4_XS),
    ),
}


def format_of_layer(counts: dict[Format, int], layer: int) -> Format:
    return [fmt for fmt, count in counts.items() for _ in range(count)][layer * 11 % LAYERS]


def stream_rms(
    layer: int, story_power: float = 512 * (1 + s.GUESS_POWER * s.GUESS_GAIN**2), hidden: int = HIDDEN
) -> float:
    """The rms of the residual stream at `layer`, which its norms divide by."""
    power = story_power + 512 + 32 + s.SURPRISE_WIDTH * (layer + 1)
    return sqrt(power / hidden + 2 * layer * NUDGE**2)


@dataclass
class Storyteller:
    """What every stand-in has: embeddings and a head that tell the story, and ways to make other tensors."""

    hidden: ClassVar[int] = HIDDEN  # the story takes the first HIDDEN columns
    vocabulary_size: ClassVar[int] = vocabulary.SIZE
    table_format: ClassVar[Format] = f.Q5_K
    embedding_scale: ClassVar[float] = 1.0  # what the architecture multiplies the embeddings by

    story: Story
    rng: np.random.Generator
    layers: int

    def embedding(self) -> Tensor:
        """A token outside the story leads into it, as some twin does."""
        batches = np.split(np.arange(2 * s.LENGTH), 28)
        told = (self.widened(self.story.embeddings(words, self.rng)) for words in batches)
        blocks = [f.encode(self.table_format, each / np.float32(self.embedding_scale)) for each in told]
        word_of_token = s.LENGTH + np.arange(self.vocabulary_size) * 997 % s.LENGTH
        word_of_token[self.story.token] = np.arange(2 * s.LENGTH)
        rows = np.vstack(blocks).reshape(2 * s.LENGTH, -1)[word_of_token]
        return Tensor("token_embd.weight", (self.hidden, self.vocabulary_size), self.table_format, [rows])

    def head(self) -> Tensor:
        gain = s.RIGHT_LOGIT / 512 * stream_rms(self.layers, hidden=self.hidden)
        rows = self.noise_rows(self.vocabulary_size, self.hidden, self.table_format, gain / 10)
        codes = f.encode(self.table_format, self.story.code * np.float32(gain)).reshape(2 * s.LENGTH, -1)
        rows[self.story.token, : codes.shape[1]] = codes
        return Tensor("output.weight", (self.hidden, self.vocabulary_size), self.table_format, [rows])

    def widened(self, rows: Floats) -> Floats:
        """Pads rows of HIDDEN columns with faint noise, since a block of zeros cannot be encoded."""
        return np.hstack([rows, self.normal((len(rows), self.hidden - HIDDEN), 0.001)])

    def normal(self, shape: tuple[int, ...], rms: float) -> Floats:
        return self.rng.standard_normal(shape, np.float32) * np.float32(rms)

    def noise(self, name: str, shape: tuple[int, ...], fmt: Format, rms: float) -> Tensor:
        return Tensor(name, shape, fmt, f.random_pieces(fmt, rms, prod(shape), self.rng))

    def noise_rows(self, rows: int, width: int, fmt: Format, rms: float) -> Bytes:
        return np.vstack(f.random_pieces(fmt, rms, rows * width, self.rng)).reshape(rows, -1)

    def exact(self, name: str, fmt: Format, values: Floats) -> Tensor:
        return Tensor(name, values.shape[::-1], fmt, [f.encode(fmt, values)])

    def norm(self, name: str, width: int, gain: float = 1.0) -> Tensor:
        return self.exact(name + ".weight", f.F32, gain * (1 + self.normal((width,), 0.01)))


@dataclass
class Model(Storyteller):
    flavour: Flavour
    experts: int
    ple_rows: int  # for each of the 16 heads

    def metadata(self, drafter: bool) -> dict[str, Value]:
        ratios = [4 * (layer % 4 == 3) for layer in range(self.layers)] + [4] * drafter
        keys: dict[str, Value] = {
            "block_count": len(ratios),
            "context_length": 262_144,
            "embedding_length": HIDDEN,
            "full_attention_interval": 4,
            "hyper_connection.count": 4,
            "hyper_connection.low_rank": MIXER_RANK,
            "attention.head_count": 24,
            "attention.head_count_kv": 2,
            "attention.key_length": 256,
            "attention.value_length": 256,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "attention.compress_ratios": np.array(ratios, np.int32),
            "attention.indexer.head_count": 4,
            "attention.indexer.key_length": 128,
            "attention.indexer.top_k": 2048,
            "rope.dimension_count": 64,
            "rope.dimension_sections": np.array([11, 11, 10, 0], np.int32),
            "rope.freq_base": 1e7,
            "expert_count": self.experts,
            "expert_used_count": 10,
            "expert_feed_forward_length": EXPERT_WIDTH,
            "expert_shared_feed_forward_length": EXPERT_WIDTH,
            "ssm.conv_kernel": 4,
            "ssm.state_size": 128,
            "ssm.group_count": 16,
            "ssm.time_step_rank": 48,
            "ssm.inner_size": 6144,
        }
        keys |= {"nextn_predict_layers": 1} if drafter else self.ple_metadata()
        general = {"general.architecture": "qwen4exp", "general.name": "Flash-Next stand-in"}
        return {**general, **{f"qwen4exp.{key}": value for key, value in keys.items()}}

    def ple_metadata(self) -> dict[str, Value]:
        sizes = self.ple_sizes()
        multipliers = [23703573157769, 20109073645365, 8052911324071]
        return {
            "embedding_length_per_layer_input": 160,
            "ple.layers": np.array([1], np.int32),
            "ple.ngram_size": 3,
            "ple.heads_per_ngram": 8,
            "ple.conv_kernel": 4,
            "ple.eos_token_id": vocabulary.END_OF_TEXT,
            "ple.layer_multipliers": np.array(multipliers, np.uint64),
            "ple.head_offsets": np.cumsum(sizes) - sizes,
            "ple.head_vocab_sizes": sizes,
        }

    def ple_sizes(self) -> np.ndarray:
        return np.arange(self.ple_rows + 1, self.ple_rows + 33, 2, dtype=np.uint64)

    def ple_table(self) -> Tensor:
        rows = int(self.ple_sizes().sum())
        return self.noise("per_layer_token_embd.weight", (160, rows), f.IQ4_NL, 1.0)

    def trunk(self) -> Iterator[Tensor]:
        yield from self.mixer("output_hc")
        dense = cycle(self.flavour.dense)
        for layer in range(self.layers):
            at = f"blk.{layer}."
            yield from self.mixers(at)
            yield from self.attention(at, dense) if layer % 4 == 3 else self.delta_net(at, dense)
            if layer == 1:
                yield from self.ple(at)
            gate_up = format_of_layer(self.flavour.gate_up, layer)
            down = format_of_layer(self.flavour.down, layer)
            yield from self.routed(at, layer, stream_rms(layer), gate_up, down)
            yield from self.shared_expert(at, layer, stream_rms(layer))

    def drafter(self) -> Iterator[Tensor]:
        """The MTP layer, in Q4_0 like the smallest published sidecar."""
        at, dense = f"blk.{self.layers}.", cycle([f.Q4_0])
        rms = stream_rms(0, 512 * s.GUESS_POWER)
        join = self.normal((HIDDEN, 2 * HIDDEN), NUDGE * UNIT)
        kept = np.arange(s.TOPIC.start, s.surprise(0).stop)
        join[kept, kept] = stream_rms(0)
        join[np.r_[s.CODE], np.r_[s.GUESS]] = stream_rms(0) / s.GUESS_GAIN
        yield self.exact(at + "nextn.eh_proj.weight", f.Q8_0, join)
        yield self.norm(at + "nextn.enorm", HIDDEN)
        yield self.norm(at + "nextn.hnorm", WIDE)
        yield from self.mixer(at + "nextn.hc_head", rms / stream_rms(self.layers))
        yield from self.mixers(at)
        yield from self.attention(at, dense)
        yield from self.routed(at, 0, rms, f.Q4_0, f.Q4_0)
        yield from self.shared_expert(at, 0, rms)

    def mixer(self, name: str, gain: float = 1.0) -> Iterator[Tensor]:
        yield self.norm(name + "_norm", WIDE, 2 * gain)  # the gates stay near one half
        yield self.noise(name + "_down.weight", (WIDE, MIXER_RANK), f.BF16, 0.01)
        yield self.noise(name + "_up.weight", (MIXER_RANK, WIDE), f.BF16, 0.01)

    def mixers(self, at: str) -> Iterator[Tensor]:
        for name in at + "hc_attn", at + "hc_ffn":
            yield from self.mixer(name)
            yield self.noise(name + "_inject.weight", (WIDE, 4), f.BF16, 0.003)

    def delta_net(self, at: str, dense: Iterator[Format]) -> Iterator[Tensor]:
        yield self.noise(at + "attn_qkv.weight", (HIDDEN, 10_240), next(dense), UNIT)
        yield self.noise(at + "attn_gate.weight", (HIDDEN, 6144), next(dense), UNIT)
        yield self.noise(at + "ssm_alpha.weight", (HIDDEN, 48), f.BF16, UNIT)
        yield self.noise(at + "ssm_beta.weight", (HIDDEN, 48), f.BF16, UNIT)
        yield self.exact(at + "ssm_conv1d.weight", f.F32, self.normal((10_240, 4), 0.5))
        yield self.exact(at + "ssm_a", f.F32, -np.exp(self.normal((48,), 1.5) - 2))
        yield self.exact(at + "ssm_dt.bias", f.F32, self.normal((48,), 1.0))
        yield self.norm(at + "ssm_norm", 128, 0.1)
        yield self.noise(at + "ssm_out.weight", (6144, HIDDEN), next(dense), NUDGE / 4.2)

    def attention(self, at: str, dense: Iterator[Format]) -> Iterator[Tensor]:
        yield self.noise(at + "attn_q.weight", (HIDDEN, 12_288), next(dense), UNIT)
        yield self.noise(at + "attn_k.weight", (HIDDEN, 512), next(dense), UNIT)
        yield self.noise(at + "attn_v.weight", (HIDDEN, 512), next(dense), UNIT / 4)
        yield self.noise(at + "attn_output.weight", (6144, HIDDEN), next(dense), NUDGE / 4.2)
        yield self.noise(at + "indexer.q_proj.weight", (HIDDEN, 512), f.BF16, UNIT)
        yield self.noise(at + "indexer.k_proj.weight", (HIDDEN, 128), f.BF16, UNIT)
        for side in "qk":
            yield self.norm(f"{at}attn_{side}_norm", 256)
            yield self.norm(f"{at}indexer.{side}_norm", 128)

    def ple(self, at: str) -> Iterator[Tensor]:
        yield self.noise(at + "ple_key.weight", (HIDDEN, WIDE), f.BF16, UNIT)
        yield self.noise(at + "ple_value.weight", (HIDDEN, HIDDEN), f.BF16, NUDGE * UNIT)
        yield self.exact(at + "ple_conv1d.weight", f.F16, self.normal((WIDE, 4), NUDGE))
        for part in "key", "query", "conv":
            yield self.norm(f"{at}ple_norm_{part}", WIDE)

    def routed(self, at: str, layer: int, rms: float, gate_up: Format, down: Format) -> Iterator[Tensor]:
        router = s.router(layer, self.experts, self.rng) * np.float32(rms)
        yield self.exact(at + "ffn_gate_inp.weight", f.BF16, router)
        inward, outward = (HIDDEN, EXPERT_WIDTH, self.experts), (EXPERT_WIDTH, HIDDEN, self.experts)
        yield self.noise(at + "ffn_down_exps.weight", outward, down, NUDGE / 5)
        yield self.noise(at + "ffn_gate_exps.weight", inward, gate_up, UNIT)
        yield self.noise(at + "ffn_up_exps.weight", inward, gate_up, UNIT)

    @cached_property
    def shared_inputs(self) -> tuple[Bytes, Bytes]:
        """A gate that is always open, and random projections of code and topic."""
        gate = self.normal((EXPERT_WIDTH, HIDDEN), 1e-4)
        gate[:, s.CONSTANT] = OPEN_GATE / (s.CONSTANT.stop - s.CONSTANT.start)
        up = self.normal((EXPERT_WIDTH, HIDDEN), 1.0) * s.feature_spread()
        return f.encode(f.Q5_K, gate), f.encode(f.Q5_K, up)

    def shared_expert(self, at: str, layer: int, rms: float) -> Iterator[Tensor]:
        """It also writes the next layer's surprise, at unit rms."""
        loud = 2 * rms**2 / (OPEN_GATE * sqrt(EXPERT_WIDTH))
        down = self.scaled_rows(HIDDEN, loud * NUDGE / 4)
        down[s.surprise(layer + 1)] = self.scaled_rows(s.SURPRISE_WIDTH, loud)
        yield Tensor(at + "ffn_down_shexp.weight", (EXPERT_WIDTH, HIDDEN), f.IQ4_NL, [down])
        for name, blocks in zip(("gate", "up"), self.shared_inputs, strict=True):
            yield Tensor(f"{at}ffn_{name}_shexp.weight", (HIDDEN, EXPERT_WIDTH), f.Q5_K, [blocks])
        yield self.noise(at + "ffn_gate_inp_shexp.weight", (HIDDEN,), f.BF16, 0.003)

    def scaled_rows(self, rows: int, rms: float) -> Bytes:
        blocks = rows * EXPERT_WIDTH // f.IQ4_NL.block_weights
        return f.random_blocks(f.IQ4_NL, rms, blocks, self.rng).reshape(rows, -1)
