"""Writes a stand-in model, its MTP sidecar if it has one, and its prompts into a folder."""

import argparse
from pathlib import Path

import numpy as np

from .families import FAMILIES
from .gguf_file import Value, write_gguf
from .model import FLAVOURS, LAYERS, Model
from .prompts import write_prompts
from .story import Story
from .tower import write_tower
from .vocabulary import CHATML, tokenizer_metadata


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="stand_in", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--flavour",
        choices=[*FLAVOURS, *FAMILIES],
        default="Q2_0",
        help="a quant of Flash-Next, or another model",
    )
    parser.add_argument(
        "--layers", type=int, choices=range(4, LAYERS + 1, 4), help="fewer than the real model"
    )
    parser.add_argument("--experts", type=int, help="fewer than the real model")
    parser.add_argument(
        "--ple-rows", type=int, default=3_000_000, help="for each head; 20000000 in the real model"
    )
    parser.add_argument("--chat-template", type=Path, help="a Jinja file; plain ChatML by default")
    parser.add_argument(
        "--high-ids", type=float, default=0.0, help="the share of ids above 65,535; 0.7 in Chinese"
    )
    parser.add_argument("--tower", action="store_true", help="also write a full-size random vision tower")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.flavour in FAMILIES and args.high_ids:
        parser.error("--high-ids is only for Flash-Next, whose drafts it slows")
    return args


def write_family(args: argparse.Namespace, story: Story, rng: np.random.Generator, template: str) -> None:
    architecture, family, layers, experts = FAMILIES[args.flavour]
    model = family(story, rng, min(args.layers or layers, layers), args.experts or experts)
    metadata = model.metadata(architecture) | tokenizer_metadata(template, model.vocabulary_size)
    tensors = [model.head(), model.embedding(), *model.tensors()]
    write_gguf(args.folder / f"stand-in-{args.flavour}.gguf", metadata, tensors)


def main() -> None:
    args = parse_arguments()
    rng = np.random.default_rng(args.seed)
    story = Story(rng, args.high_ids)
    args.folder.mkdir(parents=True, exist_ok=True)
    write_prompts(args.folder / "prompts", story, rng)

    template = args.chat_template.read_text(encoding="utf-8") if args.chat_template else CHATML
    if args.flavour in FAMILIES:
        write_family(args, story, rng, template)
        return
    model = Model(
        story, rng, args.layers or LAYERS, FLAVOURS[args.flavour], args.experts or 512, args.ple_rows
    )
    tokenizer = tokenizer_metadata(template)
    ends = [model.head(), model.embedding()]
    shards = [[*ends, *model.trunk()], [model.ple_table()]]
    name = f"stand-in-{args.flavour}"
    for index, tensors in enumerate(shards):
        metadata: dict[str, Value] = {
            **(model.metadata(drafter=False) | tokenizer if index == 0 else {}),
            "split.no": np.uint16(index),
            "split.count": np.uint16(len(shards)),
            "split.tensors.count": np.int32(sum(map(len, shards))),
        }
        write_gguf(args.folder / f"{name}-{index + 1:05}-of-{len(shards):05}.gguf", metadata, tensors)
    sidecar = model.metadata(drafter=True) | tokenizer
    write_gguf(args.folder / f"mtp-{name}.gguf", sidecar, [*ends, *model.drafter()])
    if args.tower:
        write_tower(args.folder / "mmproj-stand-in-BF16.gguf", rng)


if __name__ == "__main__":
    main()
