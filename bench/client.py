"""The workloads, timed from the client's side of /v1/completions, so that any server is treated alike."""

import argparse
import json
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from processes import BenchError
from stand_in.vocabulary import FIRST_WORD, text_of

AGENT_TURNS = 4
WORKLOADS = {
    "chat": "a prompt of 128 tokens",
    "4k": "",
    "16k": "",
    "32k": "",
    "128k": "one prompt",
    "agent": "turns of 200 tokens after a prompt of 16K",
    "follow-up": "the same after one of 32K",
    "restart": "one more turn, after the server has been stopped and started; it follows follow-up",
    "schema": "chat, with the reply held to a JSON string, which has no right text",
    "beside-32k": "the longest pause in one reply while another client's 32K prompt is read",
    "4-clients": "",
    "8-clients": "",
}
WORKLOADS_HELP = "; ".join(
    [
        *(f"{name}: {job}" if job else name for name, job in WORKLOADS.items()),
        "a number: so many random words, which suit a sibling too",
        "a JSON object: the sampling of the workloads after it, whose replies are not checked",
    ]
)
GREEDY = {"temperature": 0}
JSON_STRING = {"type": "json_schema", "json_schema": {"name": "words", "schema": {"type": "string"}}}
DIRECT = build_opener(ProxyHandler({}))


def is_sampling(workload: str) -> bool:
    return workload.startswith("{")


def workload_argument(text: str) -> str:
    if is_sampling(text):
        try:
            json.loads(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text} is not JSON: {error}") from error
    elif text not in WORKLOADS and not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text} is not a number, JSON, or one of {', '.join(WORKLOADS)}")
    return text


@contextmanager
def clients(count: int) -> Iterator[ThreadPoolExecutor]:
    """A pool of client threads. It does not wait for them on exit: their requests end with the server."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False)


@dataclass
class Run:
    new_prompt_tokens: int
    first_token_s: float
    decode_per_s: float
    right: bool | None  # None if the workload has no expected reply
    words_at: list[float]


def all_right(runs: list[Run]) -> bool | None:
    checked = [run.right for run in runs if run.right is not None]
    return all(checked) if checked else None


@dataclass
class Client:
    port: int
    prompts: Path | None  # the folder of the stand-in model's prompts
    new_tokens: int
    timeout: float  # in seconds, for one request
    sampling: dict[str, Any] = field(default_factory=GREEDY.copy)
    history: str = ""
    openings: int = 0
    used: set[str] = field(default_factory=set)
    rng: random.Random = field(default_factory=lambda: random.Random(0))

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def get(self, path: str) -> bytes | None:
        try:
            with DIRECT.open(self.url + path, timeout=5) as reply:
                return bytes(reply.read())
        except (OSError, HTTPException):
            return None

    def events(self, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        data = json.dumps(body | {"stream": True, "stream_options": {"include_usage": True}}).encode()
        request = Request(self.url + "/v1/completions", data, {"Content-Type": "application/json"})
        deadline = time.monotonic() + self.timeout
        try:
            with DIRECT.open(request, timeout=self.timeout) as stream:
                for line in stream:
                    if time.monotonic() > deadline:  # keep-alives reset the socket's own timeout
                        raise TimeoutError
                    if line.startswith(b"data: {"):
                        yield json.loads(line[6:])
        except HTTPError as error:
            raise BenchError(f"the server refused a request: {error.read().decode()}") from error
        except TimeoutError as error:
            raise BenchError(f"a request took more than {self.timeout:g} s") from error
        except (OSError, HTTPException) as error:
            raise BenchError(f"a request failed: {error}") from error

    def send(self, prompt: str, history: str = "", **options: object) -> tuple[Run, str]:
        """Times one request, and also returns its reply. Each word of a prompt is one token."""
        body = {"prompt": history + prompt, "max_tokens": self.new_tokens} | options | self.sampling
        chunks: list[tuple[float, str]] = []
        written = 0
        start = time.perf_counter()
        for event in self.events(body):
            if "error" in event:
                raise BenchError(f"a reply failed: {event['error']}")
            written = (event.get("usage") or {}).get("completion_tokens", written)
            if event.get("choices") and event["choices"][0]["text"]:
                chunks.append((time.perf_counter(), event["choices"][0]["text"]))
        if len(chunks) < 2:
            raise BenchError("a reply came in one piece or none; timing needs a longer, streamed reply")
        (first, opening), (last, _) = chunks[0], chunks[-1]
        words_at = [at for at, text in chunks for _ in text.split()]
        rate = ((written or len(words_at)) - max(1, len(opening.split()))) / (last - first)
        reply = "".join(text for _, text in chunks)
        return Run(len(prompt.split()), first - start, rate, None, words_at), reply

    def text_of(self, name: str) -> str:
        if self.prompts is None:
            raise BenchError("only a stand-in has named workloads; give prompt lengths, such as 4096")
        return (self.prompts / f"{name}.txt").read_text()

    def new_opening(self) -> str:
        """Returns a fresh word to put before a prompt, so that the prompt misses the prefix cache."""
        self.openings += 1
        return " " + self.text_of("128k-0").split(maxsplit=self.openings + 1)[self.openings]

    def complete(self, name: str, history: str = "") -> tuple[Run, str]:
        """Sends one of the stand-in's prompts and checks the reply. Also returns the whole conversation."""
        prompt = self.text_of(name)
        self.used.add(name)
        greedy = self.sampling == GREEDY
        run, reply = self.send(prompt, history, ignore_eos=not greedy)
        if greedy:
            run.right = reply.split() == self.text_of(f"{name}.reply").split()[: self.new_tokens]
        return run, history + prompt + reply

    def unknown(self, name: str) -> Run:
        """Like `complete`, but with none of the prompt in the server's prefix cache."""
        return self.complete(name, self.new_opening() if name in self.used else "")[0]

    def random_words(self, count: int, **options: object) -> Run:
        prompt = text_of(self.rng.choices(range(FIRST_WORD, FIRST_WORD + 50_000), k=count))
        return self.send(prompt, "", ignore_eos=True, **options)[0]

    def warm_up(self) -> Run:
        return self.complete("warm-up-0")[0] if self.prompts else self.random_words(600, max_tokens=16)

    def together(self, count: int) -> Run:
        """Measures the clients' total decode rate, over the time in which all of them are decoding."""
        with clients(count) as pool:
            openings = [self.new_opening() for _ in range(count)]
            names = [f"turn-{each}" for each in range(count)]
            runs = [run for run, _ in pool.map(self.complete, names, openings)]
        start, end = max(run.words_at[0] for run in runs), min(run.words_at[-1] for run in runs)
        if end <= start:
            raise BenchError(f"the server never decoded for {count} clients at once; give it as many slots")
        rate = sum(start < at <= end for run in runs for at in run.words_at) / (end - start)
        wait = max(run.first_token_s for run in runs)
        return Run(sum(run.new_prompt_tokens for run in runs), wait, rate, all_right(runs), [])

    def beside_long_prompt(self) -> Run:
        with clients(1) as pool:
            replying = pool.submit(self.complete, "turn-0", self.new_opening())
            time.sleep(0.5)
            sent = time.perf_counter()
            reader, _ = self.complete("32k-1", self.new_opening())
            run, _ = replying.result()
        if not run.words_at[0] < sent < run.words_at[-1]:
            raise BenchError("the reply was not under way when the prompt was sent; change --new-tokens")
        return replace(run, right=all_right([run, reader]))

    def turns(self, first: int, count: int, after: str = "") -> list[Run]:
        """Continues the last conversation, or starts a new one whose first prompt is `after`."""
        runs, untimed = [], []
        if after:
            repeated = f"turn-{first}" in self.used
            run, self.history = self.complete(after, self.new_opening() if repeated else "")
            untimed.append(run)
        for turn in range(first, first + count):
            run, self.history = self.complete(f"turn-{turn}", self.history)
            runs.append(replace(run, right=all_right([run, *untimed])))
        return runs

    def runs(self, workload: str, repeats: int) -> list[Run]:
        match workload:
            case "4-clients" | "8-clients":
                return [self.together(int(workload[0]))]
            case "beside-32k":
                return [self.beside_long_prompt()]
            case "agent":
                return self.turns(0, AGENT_TURNS, after="16k-2")
            case "follow-up":
                return self.turns(AGENT_TURNS, 3, after="32k-2")
            case "restart":
                return self.turns(AGENT_TURNS + 3, 1)
            case "schema":
                prompts = [self.text_of(f"chat-{index}") for index in range(repeats)]
                return [
                    self.send(text, self.new_opening(), response_format=JSON_STRING)[0] for text in prompts
                ]
            case _ if workload.isdecimal():
                return [self.random_words(int(workload)) for _ in range(repeats)]
        return [self.unknown(f"{workload}-{index}") for index in range(1 if workload == "128k" else repeats)]
