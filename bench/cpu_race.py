"""Races Strata against llama.cpp on the CPU alone, alternating runs so that both see the same load.

Both prefill a prompt from an empty context, and then decode one token at a time after it.
"""

import argparse
import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Rates:
    """Prefill and decode speeds, in tokens per second."""

    prompt: float
    decode: float

    def row(self, name: str) -> str:
        return f"{name:20} {self.prompt:9.2f} {self.decode:9.2f}"


def run_json(*command: object) -> Any:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        sys.exit(f"cannot run {words[0]} ({error.strerror}); give its path with --strata or --llama-bench")
    if done.returncode != 0:
        sys.exit(f"{words[0]} failed with status {done.returncode}:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


def time_strata(args: argparse.Namespace) -> tuple[Rates, float]:
    """Also returns the RAM bandwidth that Strata measured, in bytes per second."""
    report = run_json(
        *(args.strata, "bench", args.model, "--json", "--device", "cpu", "--threads", args.threads),
        *("--spec", 1, "--repeats", 1, "--workloads", args.prompt_tokens, "--new-tokens", args.new_tokens),
        *("--max-context", max(1024, args.prompt_tokens + args.new_tokens + 1)),
    )
    result = report["workloads"][0]
    return Rates(result["prompt_per_second"], result["decode_per_second"]), report["bytes_per_second"]["ram"]


def time_llama(args: argparse.Namespace) -> Rates:
    def rate(prompt: int, new: int, depth: int) -> float:
        report = run_json(
            *(args.llama_bench, "-m", args.model, "-o", "json", "-ngl", 0, "-t", args.threads, "-r", 1),
            *("-p", prompt, "-n", new, "-d", depth),
        )
        return float(report[0]["avg_ts"])

    return Rates(rate(args.prompt_tokens, 0, 0), rate(0, args.new_tokens, args.prompt_tokens))


def median_of(runs: list[Rates]) -> Rates:
    return Rates(statistics.median(run.prompt for run in runs), statistics.median(run.decode for run in runs))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("--strata", default="build/cpu/bin/strata-cli")
    parser.add_argument("--llama-bench", default="llama-bench")
    parser.add_argument("--threads", type=positive, required=True)
    parser.add_argument("--prompt-tokens", type=positive, default=512)
    parser.add_argument("--new-tokens", type=positive, default=64)
    parser.add_argument("--rounds", type=positive, default=3)
    args = parser.parse_args()

    ours, theirs, bandwidths = [], [], []
    print(f"{'tokens/s':20} {'prompt':>9} {'decode':>9}")
    for number in range(1, args.rounds + 1):
        rates, bandwidth = time_strata(args)
        ours.append(rates)
        bandwidths.append(bandwidth)
        theirs.append(time_llama(args))
        print(ours[-1].row(f"Strata, round {number}"))
        print(theirs[-1].row(f"llama.cpp, round {number}"), flush=True)

    strata, llama = median_of(ours), median_of(theirs)
    print(strata.row("Strata, median"))
    print(llama.row("llama.cpp, median"))
    print(Rates(strata.prompt / llama.prompt, strata.decode / llama.decode).row("Ratio"))
    print(f"RAM reads at {statistics.median(bandwidths) / 1e9:.1f} GB/s with --threads {args.threads}")


if __name__ == "__main__":
    main()
