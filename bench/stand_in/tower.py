"""A made-up vision tower: the shapes and formats of Flash-Next's mmproj file, with random weights.

It takes as long to run as the real one, and sees nothing.
"""

from collections.abc import Iterator
from math import prod
from pathlib import Path

import numpy as np

from . import formats as f
from .gguf_file import Tensor, Value, write_gguf
from .story import HIDDEN

BLOCKS, WIDTH, INNER, HEADS, PATCH, TABLE_SIDE = 27, 1152, 4304, 16, 16, 48
MERGED = 4 * WIDTH
RMS = 1 / 48  # of every weight: a matmul then about keeps its input's size


def metadata() -> dict[str, Value]:
    keys: dict[str, Value] = {
        "block_count": BLOCKS,
        "embedding_length": WIDTH,
        "feed_forward_length": INNER,
        "attention.head_count": HEADS,
        "attention.layer_norm_epsilon": 1e-6,
        "patch_size": PATCH,
        "spatial_merge_size": 2,
        "projection_dim": HIDDEN,
        "image_size": TABLE_SIDE * PATCH,
        "image_mean": np.full(3, 0.5, np.float32),
        "image_std": np.full(3, 0.5, np.float32),
        "is_deepstack_layers": np.zeros(BLOCKS, np.bool_),
    }
    return {
        "general.architecture": "clip",
        "general.type": "mmproj",
        "general.name": "Flash-Next stand-in's tower, with made-up weights",
        "clip.projector_type": "qwen3vl_merger",
        "clip.has_vision_encoder": np.bool_(True),
        "clip.use_gelu": np.bool_(True),
        **{f"clip.vision.{key}": value for key, value in keys.items()},
    }


def tensors(rng: np.random.Generator) -> Iterator[Tensor]:
    def noise(name: str, shape: tuple[int, ...], fmt: f.Format = f.F32) -> Tensor:
        return Tensor(name, shape, fmt, f.random_pieces(fmt, RMS, prod(shape), rng))

    def linear(name: str, columns: int, rows: int) -> list[Tensor]:
        return [noise(f"{name}.weight", (columns, rows), f.BF16), noise(f"{name}.bias", (rows,))]

    def norm(name: str) -> list[Tensor]:
        ones = f.encode(f.F32, np.ones(WIDTH, np.float32))
        return [Tensor(f"{name}.weight", (WIDTH,), f.F32, [ones]), noise(f"{name}.bias", (WIDTH,))]

    for frame in "", ".1":
        yield noise(f"v.patch_embd.weight{frame}", (PATCH, PATCH, 3, WIDTH))
    yield noise("v.patch_embd.bias", (WIDTH,))
    yield noise("v.position_embd.weight", (WIDTH, TABLE_SIDE**2))
    for block in (f"v.blk.{index}" for index in range(BLOCKS)):
        yield from norm(f"{block}.ln1")
        yield from linear(f"{block}.attn_qkv", WIDTH, 3 * WIDTH)
        yield from linear(f"{block}.attn_out", WIDTH, WIDTH)
        yield from norm(f"{block}.ln2")
        yield from linear(f"{block}.ffn_up", WIDTH, INNER)
        yield from linear(f"{block}.ffn_down", INNER, WIDTH)
    yield from norm("v.post_ln")
    yield from linear("mm.0", MERGED, MERGED)
    yield from linear("mm.2", MERGED, HIDDEN)


def write_tower(path: Path, rng: np.random.Generator) -> None:
    write_gguf(path, metadata(), list(tensors(rng)))
