"""Writes tests/data/sampler.json with llama.cpp's samplers: make_sampler_cases.py LIBLLAMA.

The data was made with build 9222, from conda-forge. Other builds may pass `llama_model_params` differently.
"""

import ctypes
import json
import random
import sys
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

DATA = Path(__file__).parents[1] / "data"
VOCABULARY = 512
llama = ctypes.CDLL(sys.argv[1])


class Candidate(ctypes.Structure):
    _fields_ = [("id", c_int32), ("logit", c_float), ("p", c_float)]


class Candidates(ctypes.Structure):
    _fields_ = [("data", POINTER(Candidate)), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool)]


class ModelParameters(ctypes.Structure):
    _fields_ = [("opaque", c_int64 * 9)]


def call(name, *arguments, returns=c_void_p):
    function = getattr(llama, "llama_" + name)
    function.restype = returns
    result = function(*arguments)
    return c_void_p(result) if returns is c_void_p else result


def apply(samplers, logits):
    items = (Candidate * len(logits))(*((token, logit, 0) for token, logit in enumerate(logits)))
    candidates = Candidates(items, len(logits), -1, False)
    for sampler in samplers:
        call("sampler_apply", sampler, ctypes.byref(candidates))
    return {each.id: each.logit for each in candidates.data[: candidates.size]}


def filter_case(pick):
    case = {
        "top_k": pick.choice([0, 0, 12]),
        "typical_p": pick.choice([1, 0.2, 0.5, 0.9]),
        "top_p": pick.choice([1, 0.9]),
        "min_p": pick.choice([0, 0.0625]),
        "xtc_threshold": pick.choice([0.03125, 0.125]),
        "logits": [round(pick.gauss(0, 1.5), 3) for _ in range(pick.choice([3, 20, 90]))],
    }
    case["xtc_probability"] = 1 if case["typical_p"] == 1 else pick.choice([0, 1])
    one = c_size_t(1)
    samplers = [call("sampler_init_top_k", case["top_k"])]
    for name, key in ("typical", "typical_p"), ("top_p", "top_p"), ("min_p", "min_p"):
        samplers.append(call(f"sampler_init_{name}", c_float(case[key]), one))
    xtc = c_float(case["xtc_probability"]), c_float(case["xtc_threshold"])
    samplers.append(call("sampler_init_xtc", *xtc, one, 1))
    return case | {"kept": sorted(apply(samplers, case["logits"]))}


def dry_case(pick, vocabulary):
    words = pick.sample(["a", "b", " the", " in", "1", "2", ":", "\n", "ab", "12"], 4)
    phrases = ["".join(pick.choices(words, k=4)) for _ in range(2)]
    text = "".join(pick.choices(phrases, k=7)).encode()
    tokens = (c_int32 * 200)()
    count = call("tokenize", vocabulary, text, len(text), tokens, 200, False, False, returns=c_int32)
    case = {
        "base": pick.choice([1, 1.75]),
        "allowed_length": pick.choice([0, 1, 2, 2, 3]),
        "window": pick.choice([12, 1000]),
        "breakers": pick.choice([[], ["\n", ":"], ["12", "e i", "h"], ["a1", "2b:"]]),
        "before": tokens[: count - pick.randrange(3)],
    }
    breakers = (c_char_p * 4)(*(each.encode() for each in case["breakers"]))
    numbers = c_float(0.5), c_float(case["base"]), case["allowed_length"], case["window"]
    sampler = call("sampler_init_dry", vocabulary, 1000, *numbers, breakers, c_size_t(len(case["breakers"])))
    for token in case["before"]:
        call("sampler_accept", sampler, token)
    logits = apply([sampler], [0] * VOCABULARY)
    return case | {"penalties": [[token, -logit] for token, logit in logits.items() if logit]}


def main():
    call("backend_init")
    parameters = call("model_default_params", returns=ModelParameters)
    parameters.opaque[8] |= 1  # vocab_only
    model = call("model_load_from_file", bytes(DATA / "models/qwen3.gguf"), parameters)
    vocabulary, pick = call("model_get_vocab", model), random.Random(1)
    cases = {
        "filters": [filter_case(pick) for _ in range(40)],
        "dry": [dry_case(pick, vocabulary) for _ in range(80)],
    }
    lists = (f'"{name}": [\n' + ",\n".join(map(json.dumps, each)) + "\n]" for name, each in cases.items())
    (DATA / "sampler.json").write_text("{" + ",\n".join(lists) + "}\n")


main()
