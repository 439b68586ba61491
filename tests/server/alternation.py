"""Clients alternate between two models that are never loaded together, and some disconnect.

Usage: alternation.py [SECONDS]. As a program it also checks memory, and needs Linux.
"""

import random
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import CHAT, MODELS, Server, chat

NAMES = "qwen4exp", "qwen35moe"
QUESTIONS = [f"Question {number}" for number in range(4)]
CLIENTS = 6
OPTIONS = "--max-context", 512, "--conversation-cache-mib", 16, "--conversation-disk", "16M"


def question(name, text, **fields):
    return chat(text, **{"model": name, "temperature": 0, "max_tokens": 6} | fields)


def answers_alone():
    """What each model answers when it has a server to itself."""
    answers = {}
    for name in NAMES:
        with Server(*OPTIONS, model=MODELS / f"{name}.gguf") as server:
            answers |= {(name, text): server.post(CHAT, question(name, text)).content for text in QUESTIONS}
    assert all(answers[NAMES[0], text] != answers[NAMES[1], text] for text in QUESTIONS)
    return answers


def start():
    second = "--models", MODELS / f"{NAMES[1]}.gguf"
    return Server(*OPTIONS, *second, "--models-max", 1, model=MODELS / f"{NAMES[0]}.gguf")


def alternate(server, answers, seed, visits):
    """Each client makes `visits` visits, and checks every reply that it waits for. Counts their habits."""

    def client(number):
        draw, seen = random.Random(seed * CLIENTS + number), Counter()
        for visit in range(visits):
            name, text = NAMES[(number + visit) % 2], draw.choice(QUESTIONS)
            habit = draw.choice(["waits", "streams", "leaves at once", "leaves midway"])
            if habit == "waits":
                reply = server.post(CHAT, question(name, text))
                assert (reply.content, reply.json["model"]) == (answers[name, text], name), reply.text
            elif habit == "streams":
                events = server.post(CHAT, question(name, text, stream=True)).events
                pieces = [choice["delta"].get("content") for event in events for choice in event["choices"]]
                assert "".join(filter(None, pieces)) == answers[name, text], events
            else:
                connection = server.send("POST", CHAT, question(name, text, stream=True, max_tokens=200))
                if habit == "leaves midway":
                    response = connection.getresponse()
                    response.read(400)
                    response.close()
                connection.close()
            seen[habit] += 1
        return seen

    with ThreadPoolExecutor(CLIENTS) as clients:
        seen = sum(clients.map(client, range(CLIENTS)), Counter())
    server.wait_for_queue(running=0, waiting=0)
    assert server.get("/status").json["totals"]["failed"] == 0, server.log
    return seen


def resources(server):
    """The process's RAM in MiB, threads and open files, with the first model loaded."""
    assert server.post("/load", {"model": NAMES[0]}).status == 200
    process = Path(f"/proc/{server.process.pid}")
    status = (process / "status").read_text()
    ram, threads = (int(re.search(rf"{name}:\s*(\d+)", status)[1]) for name in ("VmRSS", "Threads"))
    return ram / 1024, threads, len(list((process / "fd").iterdir()))


def main():
    answers, seen, samples = answers_alone(), Counter(), []
    with start() as server:
        end = time.monotonic() + (float(sys.argv[1]) if len(sys.argv) > 1 else 600)
        while time.monotonic() < end or len(samples) < 4:
            seen += alternate(server, answers, len(samples), visits=8)
            samples.append(resources(server))
        switches = server.log.count("to make room")
        assert server.stop() == 0
    quarter = len(samples) // 4
    print(dict(seen), f"{switches} switches")
    for index, what in enumerate(["MiB of RAM", "threads", "open files"]):
        early = max(sample[index] for sample in samples[quarter : 2 * quarter])
        late = max(sample[index] for sample in samples[-quarter:])
        print(f"{what}: {early:.0f} in the second quarter, {late:.0f} in the last")
        assert late <= early * 1.1 + 2, f"{what} grew"


if __name__ == "__main__":
    main()
