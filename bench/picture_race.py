"""Times the encoding of one picture by a full-size made-up vision tower, under a profile's limits.

It writes the tower and a four-layer stand-in (3 GB) unless they are there already. Strata's time includes
copying the tower's weights to the GPU for each picture, whereas llama.cpp keeps them there.

Example: picture_race.py desktop build/cuda/bin/bench-tower --llama-cpp llama-mtmd-cli
"""

import argparse
import json
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import siblings
from processes import BenchError, unwind_on_signals
from run_profile import PROFILES, Bench, taskset, writing_model
from stand_in.gguf_file import Value, write_gguf
from stand_in.story import HIDDEN

TOKEN_SIDE = 32
SMALL = ["--layers", "4", "--experts", "32", "--ple-rows", "20000", "--tower"]
# Newer releases of llama-mtmd-cli may encode several pictures in one batch. Older ones log the second form.
LLAMA_TIME = re.compile(
    r"(?:mtmd batch, n_chunks = (\d+).*?mtmd batch encoding done|image slice encoded) in (\d+) ms", re.DOTALL
)


def write_carrier(path: Path) -> Path:
    """A two-layer Qwen3-VL to carry the tower in llama.cpp, whose older releases cannot load Flash-Next."""
    shape = siblings.Shape("qwen3vl", 2, HIDDEN, 4, 1, 128, 256)
    keys: dict[str, Value] = {
        **siblings.metadata(shape),
        "qwen3vl.rope.dimension_sections": np.array([24, 20, 20, 0], np.int32),
        "tokenizer.ggml.pre": "qwen2",
    }
    write_gguf(path, keys, [each for each in siblings.tensors(shape) if each.name != "output.weight"])
    return path


class PictureRace:
    def __init__(self, args: argparse.Namespace, bench: Bench) -> None:
        self.args, self.bench = args, bench
        self.model = args.folder / "stand-in-Q2_0-00001-of-00002.gguf"
        self.tower = args.folder / "mmproj-stand-in-BF16.gguf"
        self.pictures = args.repeats + 1  # the first is reported apart

    def run(self, *command: object) -> subprocess.CompletedProcess[str]:
        narrow = [f"{name}={value}" for name, value in self.bench.profile.narrow.items()]
        words = [*taskset(self.bench.cpus), "env", *narrow, *map(str, command)]
        try:
            done = subprocess.run(
                words,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=self.args.timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise BenchError(
                f"{shlex.join(words)} took more than {self.args.timeout:g} s; raise --timeout"
            ) from None
        if done.returncode != 0:
            raise BenchError(
                "\n    ".join(
                    [f"{shlex.join(words)} ended with {done.returncode}:", *done.stderr.splitlines()[-8:]]
                )
            )
        return done

    def report(self, name: str, seconds: list[float], log: str) -> None:
        first, *rest = seconds
        median = f"{statistics.median(rest):.3f} s (median of {len(rest)}), after " if rest else ""
        whole = "; not narrowed" if self.bench.profile.narrow and "narrow_card:" not in log else ""
        print(f"{name}: {median}{first:.3f} s for the first picture{whole}", flush=True)

    def time_strata(self) -> None:
        flags = dict(zip(self.bench.profile.flags[::2], self.bench.profile.flags[1::2], strict=True))
        limits = flags.get("--vram-limit", "0").removesuffix("G"), flags.get("--isa", "any")
        done = self.run(self.args.program, self.model, self.tower, self.args.side, self.pictures, *limits)
        results = [json.loads(line) for line in done.stdout.splitlines()]
        if [result["encoded"] for result in results] != [1] * self.pictures:
            raise BenchError("not every picture went through the tower")
        print(done.stderr, end="")
        self.report("Strata", [result["seconds"] for result in results], done.stderr)

    def time_llama_cpp(self) -> None:
        pixels, rng = self.args.side * TOKEN_SIDE, np.random.default_rng(1)
        paths = [self.bench.scratch / f"{index}.ppm" for index in range(self.pictures)]
        for path in paths:
            path.write_bytes(f"P6 {pixels} {pixels} 255\n".encode() + rng.bytes(3 * pixels * pixels))
        tokens = self.args.side**2
        carrier = write_carrier(self.bench.scratch / "carrier.gguf")
        files = ["-m", carrier, "--mmproj", self.tower, "--image", ",".join(map(str, paths))]
        sizes = [
            "--image-max-tokens",
            tokens,
            "-c",
            self.pictures * (tokens + 8) + 256,
            "-t",
            len(self.bench.cpus),
        ]
        done = self.run(*shlex.split(self.args.llama_cpp), *files, *sizes, "-p", "ba", "-n", 1, "-v")
        log = done.stdout + done.stderr
        seconds = [int(ms) / 1000 / int(count or 1) for count, ms in LLAMA_TIME.findall(log)]
        if not seconds:
            raise BenchError("llama.cpp logged no encoding time; give --llama-cpp llama-mtmd-cli")
        self.report("llama.cpp", seconds, log)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("profile", choices=[name for name, profile in PROFILES.items() if not profile.ram_gib])
    add("program", type=Path, help="bench-tower")
    add("--llama-cpp", metavar="'[NAME=VALUE...] PROGRAM [FLAG...]'", help="llama-mtmd-cli")
    add("--side", type=int, default=32, help="the picture's side in tokens; 32 makes 1,024")
    add("--repeats", type=int, default=5)
    add("--timeout", type=float, default=300, help="seconds for each program")
    add("--folder", type=Path, default=Path("/dev/shm/strata-pictures"), help="for the model and the tower")
    add("--crowd-link", metavar="PROGRAM|off", help="by default the crowd-link beside bench-tower")
    return parser.parse_args(namespace=argparse.Namespace(save=None))


def main() -> None:
    args = parse_arguments()
    args.program = args.program.absolute()
    args.crowd_link = args.crowd_link or str(args.program.with_name("crowd-link"))
    unwind_on_signals()
    with tempfile.TemporaryDirectory(prefix="strata-bench-") as scratch, ExitStack() as caps:
        bench = Bench(args, Path(scratch))
        race = PictureRace(args, bench)
        try:
            with writing_model(args.folder, ["-m", "stand_in", str(args.folder), *SMALL]):
                if bench.profile.crowded and args.crowd_link != "off":
                    bench.crowd_link(caps)
            print(
                f"{args.profile}; made-up tower; {args.side**2} tokens; {len(bench.cpus)} CPUs;", bench.link()
            )
            race.time_strata()
            caps.close()  # A crowded link delays small copies, which would be unfair to llama.cpp.
            if args.llama_cpp:
                race.time_llama_cpp()
        except (BenchError, OSError) as error:
            sys.exit(f"picture_race: {error}")


if __name__ == "__main__":
    main()
