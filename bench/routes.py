"""Times Strata's routes beside llama-server's nearest equivalents, on the CPU, and prints a Markdown table.

The two servers take turns at each request. The exit status is 1 if Strata is the slower in any row.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPException
from itertools import count, cycle, groupby
from pathlib import Path
from statistics import median
from typing import IO, Any
from urllib.error import HTTPError
from urllib.request import Request

from client import DIRECT, Client
from cpu_race import positive
from processes import BenchError, unwind_on_signals
from race import free_port, serving
from route_cases import CASES, LARGE, ROOM, SMALL, Case, Input, Json, Size
from table import markdown

HEADS = ["Route", "Input", "Tokens in, out", "Strata, ms", "llama-server, ms", "Speed"]
LEAST_SECONDS = 0.5  # A quick request is repeated for this long, since its time varies the most.
ALTERNATING = ("chat", "infill")
COUNTS = (
    ("tokens_evaluated", "prompt_tokens", "prompt_eval_count", "input_tokens"),
    ("tokens_predicted", "completion_tokens", "eval_count"),
)


def token_counts(reply: Json) -> str:
    """Returns the numbers of prompt and generated tokens, in whichever API the reply is."""
    fields = reply | reply.get("usage", {})
    return ", ".join(next((f"{fields[key]:,}" for key in keys if key in fields), "-") for keys in COUNTS)


def timed_post(client: Client, route: str, body: Json) -> tuple[float, Any]:
    request = Request(client.url + route, json.dumps(body).encode(), {"Content-Type": "application/json"})
    start = time.perf_counter()
    try:
        with DIRECT.open(request, timeout=client.timeout) as reply:
            data = reply.read()
    except HTTPError as error:
        raise BenchError(f"{route} was refused: {error.read().decode()}") from error
    except (OSError, HTTPException) as error:
        raise BenchError(f"{route} failed: {error}") from error
    return time.perf_counter() - start, json.loads(data)


@contextmanager
def both_servers(args: argparse.Namespace, kind: str, log: IO[str]) -> Iterator[list[Client]]:
    """Starts Strata and llama-server with the same threads, context and batch, and with no drafts."""
    shared = ["--host", "127.0.0.1", "--threads", args.threads, "--ctx-size", 4096]
    if kind in ROOM:
        shared += ["--models-dir", args.folder, "--models-max", ROOM[kind]]
    else:
        shared += ["--model", args.folder / f"{kind}.gguf"]
    mode = {"embed": ["--embeddings"], "rerank": ["--reranking"]}.get(kind, [])
    commands = [
        [args.strata, *shared, "--device", "cpu", "--spec", 1],
        [args.llama_server, *shared, "--gpu-layers", 0, "--offline", *mode],
    ]
    with ExitStack() as servers:
        clients = []
        for command in commands:
            clients.append(Client(free_port(), None, 0, args.timeout))
            servers.enter_context(serving([str(word) for word in command], clients[-1], log))
        yield clients


def measure(case: Case, size: Size, clients: list[Client], rounds: int, models: Iterator[str]) -> list[str]:
    """Returns a row of the table."""
    times: list[list[float]] = [[], []]
    counts: list[list[str]] = [[], []]

    def play_round(given: Size, number: int) -> Iterator[tuple[float, Any]]:
        seed = given.name if case.cached else f"{case.name} {given.name} {number}"
        model = {"model": next(models)} if case.servers in ROOM else {}
        for client, calls in zip(clients, case.requests(Input(given, random.Random(seed))), strict=True):
            several = calls if isinstance(calls, list) else [calls]
            seconds, replies = zip(
                *(timed_post(client, route, body | model) for route, body in several), strict=True
            )
            yield sum(seconds), replies[-1]

    # The untimed rounds load both models, or put the prompt in the prefix cache.
    if case.cached or size is SMALL:
        for number in range(len(ALTERNATING) if case.servers in ROOM else 1):
            list(play_round(size, -1 - number))
    start = time.monotonic()
    for number in count():
        if number >= rounds and time.monotonic() - start > LEAST_SECONDS:
            break
        for side, (seconds, reply) in enumerate(play_round(size, number)):
            times[side].append(seconds)
            counts[side].append(token_counts(reply))

    # If the servers ever did different amounts of work, the row shows both.
    work = next((f"{a} against {b}" for a, b in zip(*counts, strict=True) if a != b), counts[0][0])
    ours, theirs = map(median, times)
    return [case.name, size.name, work, f"{1e3 * ours:,.1f}", f"{1e3 * theirs:,.1f}", f"{theirs / ours:.2f}x"]


def rows(args: argparse.Namespace, cases: list[Case], log: IO[str]) -> Iterator[list[str]]:
    for kind, group in groupby(cases, lambda case: case.servers):
        with both_servers(args, kind, log) as clients:
            models = cycle(ALTERNATING)
            for case in group:
                for size in SMALL, LARGE:
                    yield measure(case, size, clients, args.rounds, models)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the models that route_models.py wrote")
    parser.add_argument("--strata", default="build/cpu/bin/strata-server")
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--threads", type=positive, required=True)
    parser.add_argument("--rounds", type=positive, default=3, help="the fewest requests for each median")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="the rows whose route has one"
    )
    parser.add_argument("--timeout", type=float, default=120, help="seconds for a start, or for a request")
    args = parser.parse_args()
    cases = [case for case in CASES if any(text in case.name for text in args.only)]
    if not cases:
        parser.error(f"--only matches none of: {'; '.join(case.name for case in CASES)}")

    unwind_on_signals()
    done = []
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        try:
            for row in rows(args, cases, log):
                print(*row, sep="  ", file=sys.stderr)
                done.append(row)
        except BenchError as error:
            log.seek(0)
            sys.exit(f"{log.read()[-2000:]}\n{error}")
    print(markdown([HEADS, *done]))
    sys.exit(any(float(row[-1].removesuffix("x")) < 1 for row in done))


if __name__ == "__main__":
    main()
