"""The requests that routes.py times: each of Strata's, and llama-server's nearest equivalent."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
Call = tuple[str, Json]  # a route and a body
Pair = tuple[Call, Call | list[Call]]  # Strata's, and llama-server's one or several

# Each of these is one token in the usual vocabularies.
WORDS = """time year people way day man thing woman life child world school state family student group country
problem hand part place case week company system program question work night point home water room mother area
money story fact month book eye job word business issue side kind head house service friend father power hour
game line end member law car city name team minute idea body back parent face level office door""".split()  # noqa: SIM905
# The two servers have different defaults, so a request states all of these.
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repeat_penalty": 1, "seed": 1}
# Ollama's API cannot ban the end token, so its prompts ask for more text than the token limit allows.
STORY = "\n\nWrite a very long story that uses those words."


@dataclass(frozen=True)
class Size:
    name: str
    words: int  # in a prompt
    new_tokens: int
    texts: int  # to embed or rerank, of 24 words each
    turns: int  # in a conversation that is only rendered or counted, of 100 words each


SMALL = Size("small", words=16, new_tokens=8, texts=1, turns=1)
LARGE = Size("large", words=384, new_tokens=32, texts=16, turns=401)


@dataclass
class Input:
    size: Size
    rng: random.Random

    def text(self, words: int) -> str:
        return " ".join(self.rng.choices(WORDS, k=words))

    def prompt(self) -> str:
        return self.text(self.size.words)

    def texts(self) -> list[str]:
        return [self.text(24) for _ in range(self.size.texts)]

    def messages(self) -> list[Json]:
        roles = ("user", "assistant")
        return [{"role": roles[turn % 2], "content": self.text(100)} for turn in range(self.size.turns)]

    def choices(self) -> list[str]:
        """Returns phrases for a constraint, as many as a prompt has words."""
        return [self.text(2) for _ in range(self.size.words)]

    def generation(self) -> Json:
        return SAMPLING | {"n_predict": self.size.new_tokens, "ignore_eos": True}


def same(route: str, body: Json) -> Pair:
    return (route, body), (route, body)


def completion(given: Input, **fields: object) -> Pair:
    return same("/completion", {"prompt": given.prompt()} | given.generation() | fields)


def constrained(given: Input, regex: bool) -> Pair:
    """Both constraints allow the same lists of phrases. llama-server takes only GBNF."""
    choices = given.choices()
    # llama-server refuses to ban the end token beside a grammar.
    body = {"prompt": given.text(16)} | given.generation() | {"ignore_eos": False}
    grammar = body | {"grammar": f'root ::= (({" | ".join(map(json.dumps, choices))}) ", ")+ "."'}
    ours = body | {"guided_regex": rf"(({'|'.join(choices)}), )+\."} if regex else grammar
    # A full stop would end the reply, so it is banned.
    banned = {"logit_bias": [[".", -100]]}
    return ("/completion", ours | banned), ("/completion", grammar | banned)


def infill(given: Input) -> Pair:
    half = given.size.words // 2
    texts = {"input_prefix": given.text(half), "input_suffix": given.text(half)}
    return same("/infill", texts | given.generation())


def next_token(prompt: str, **fields: object) -> Call:
    return "/v1/completions", {"prompt": prompt, "max_tokens": 1, "logprobs": 1, "temperature": 0} | fields


def echo(given: Input) -> Pair:
    """llama-server computes logits only after a prompt's end, so scoring takes it a request for each token.

    Each extends the last one's cached prompt. They ask only for the likeliest token, which is the least work.
    """
    words = given.prompt().split()
    prefixes = [" ".join(words[:count]) for count in range(1, len(words) + 1)]
    return next_token(prefixes[-1], echo=True), [next_token(prefix) for prefix in prefixes]


def input_tokens(given: Input) -> Pair:
    turns = given.messages()
    return ("/v1/responses/input_tokens", {"input": turns}), (
        "/v1/messages/count_tokens",
        {"messages": turns},
    )


def ollama(given: Input, route: str) -> Pair:
    prompt, limit = given.prompt() + STORY, given.size.new_tokens
    messages = {"messages": [{"role": "user", "content": prompt}]}
    options = {"model": "chat", "stream": False, "options": SAMPLING | {"num_predict": limit}}
    ours = options | (messages if route == "/api/chat" else {"prompt": prompt})
    return (route, ours), ("/v1/chat/completions", messages | SAMPLING | {"max_tokens": limit})


def ollama_embed(given: Input) -> Pair:
    body = {"model": "embed", "input": given.texts()}
    return ("/api/embed", body), ("/v1/embeddings", body)


def rerank(given: Input) -> Pair:
    return same("/v1/rerank", {"query": given.text(4), "documents": given.texts()})


@dataclass(frozen=True)
class Case:
    name: str
    servers: str  # the name of the one model that they serve, or a key of ROOM
    requests: Callable[[Input], Pair]
    cached: bool = False  # whether every round has the same prompt, so that decoding alone is timed


# How many models may be loaded at once. In these cases, requests alternate between two models.
ROOM = {"both loaded": 2, "one at a time": 1}

CASES = [
    Case("/completion", "chat", completion),
    Case("/completion, GBNF", "chat", lambda given: constrained(given, regex=False)),
    Case("/completion, regex", "chat", lambda given: constrained(given, regex=True)),
    Case("/completion, DRY", "chat", lambda given: completion(given, dry_multiplier=0.8), cached=True),
    Case("/completion, XTC", "chat", lambda given: completion(given, xtc_probability=0.5), cached=True),
    Case("/completion, typical-p", "chat", lambda given: completion(given, typical_p=0.9), cached=True),
    Case("/v1/completions, logprobs", "chat", lambda given: same(*next_token(given.prompt()))),
    Case("/v1/completions, echo", "chat", echo),
    Case("/apply-template", "chat", lambda given: same("/apply-template", {"messages": given.messages()})),
    Case("/v1/responses/input_tokens", "chat", input_tokens),
    Case("/api/chat", "chat", lambda given: ollama(given, "/api/chat")),
    Case("/api/generate", "chat", lambda given: ollama(given, "/api/generate")),
    Case("/infill", "infill", infill),
    Case("/v1/embeddings", "embed", lambda given: same("/v1/embeddings", {"input": given.texts()})),
    Case("/api/embed", "embed", ollama_embed),
    Case("/v1/rerank", "rerank", rerank),
    *(Case(f"Two models, {room}", room, lambda given: completion(given, n_predict=1)) for room in ROOM),
]
