"""200 clients that connect, stall and vanish at random. Linux only. Usage: soak.py [SECONDS]"""

import asyncio
import contextlib
import json
import random
import re
import socket
import struct
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from harness import CHAT, Server, chat, wait_for

CLIENTS = 200
LONGEST_NAP = 30  # seconds; the server gives up on a client after 20
SECONDS = float(sys.argv[1]) if len(sys.argv) > 1 else 600


def request_bytes(draw):
    body = json.dumps(
        chat(f"Client {draw.random()}", stream=draw.random() < 0.7, max_tokens=draw.randint(1, 12))
    )
    head = (
        f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return (head + body).encode()


async def visit(port, draw, seen):
    request = request_bytes(draw)
    habit = draw.choice(["silent", "half a request", "vanishes", "deaf", "impatient", "patient"])
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        if habit != "silent":
            writer.write(request[: draw.randrange(len(request))] if habit == "half a request" else request)
        if habit == "patient":
            reply = await asyncio.wait_for(reader.read(), 120)
            assert reply.startswith((b"HTTP/1.1 200", b"HTTP/1.1 429")), reply
            assert b'"finish_reason":"' in reply or b"queue is full" in reply, reply
        elif habit == "impatient":
            await asyncio.wait_for(reader.read(1), 120)
        else:
            await asyncio.sleep(draw.uniform(0, 0.01 if habit == "vanishes" else LONGEST_NAP))
        seen[habit] += 1
    finally:
        if draw.random() < 0.5:  # with a reset
            with contextlib.suppress(OSError):
                writer.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
        writer.transport.abort()


async def crowd(port, seen):
    async def client(draw):
        while True:
            await asyncio.sleep(draw.uniform(0, LONGEST_NAP))
            await visit(port, draw, seen)

    clients = [asyncio.create_task(client(random.Random(seed))) for seed in range(CLIENTS)]
    failed, _ = await asyncio.wait(clients, timeout=SECONDS, return_when=asyncio.FIRST_EXCEPTION)
    for task in failed:
        task.result()


def probe(server, over, delays, sizes):
    while not over.wait(0.25):
        start = time.monotonic()
        status = server.get("/health").status
        delays.append(time.monotonic() - start if status == 200 else float("inf"))
        memory = Path(f"/proc/{server.process.pid}/status").read_text()
        sizes.append(int(re.search(r"VmRSS:\s*(\d+)", memory)[1]) / 1024)


def main():
    options = "--stall-timeout", 20, "--conversation-cache-mib", 16, "--conversation-folder", "none"
    with Server(*options, "--max-context", 1024) as server:
        descriptors = Path(f"/proc/{server.process.pid}/fd")
        at_rest = len(list(descriptors.iterdir()))
        seen, over, delays, sizes = Counter(), threading.Event(), [], []
        prober = threading.Thread(target=probe, args=(server, over, delays, sizes))
        prober.start()
        try:
            asyncio.run(crowd(server.port, seen))
        finally:
            over.set()
            prober.join()
        server.wait_for_queue(running=0, waiting=0)
        wait_for(lambda: len(list(descriptors.iterdir())) <= at_rest, "every connection to close")
        totals = server.get("/status").json["totals"]
        assert server.stop() == 0

    quarter = len(sizes) // 4
    early, late = max(sizes[quarter : 2 * quarter]), max(sizes[-quarter:])
    delays.sort()
    print(dict(seen), totals, sep="\n")
    print(f"Memory: {early:.0f} MiB in the second quarter, {late:.0f} MiB in the last")
    middle, nearly_all, most = (delays[int((len(delays) - 1) * share)] * 1e3 for share in (0.5, 0.99, 1))
    print(f"/health: median {middle:.1f} ms, 99% within {nearly_all:.1f} ms, at most {most:.1f} ms")
    assert totals["failed"] == 0
    assert late <= early * 1.1, "memory grew"
    assert most <= 50, "/health was slow"


if __name__ == "__main__":
    main()
