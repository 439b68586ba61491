"""A stdio tool server that does what no SDK would. Each tool is a way to misbehave."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

TOOLS = ["fine", "crash", "flood", "garble", "cling"]


def call(name, arguments):
    if name == "crash":
        with Path(arguments["diary"]).open("a") as diary:
            diary.write("called\n")
        os._exit(1)
    if name == "flood":
        sys.stdout.write("x" * (17 << 20))
    if name == "garble":
        print('{"jsonrpc": "2.0", "result": ' + "[" * 100_000)
    if name == "cling":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        return f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}"
    return str(os.getpid())


print("A banner, which is no message", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    print("got", line.strip())
    print("[debug]", line.strip())
    params = request.get("params", {})
    result = {"protocolVersion": "2024-11-05"}
    if request["method"] == "tools/list":  # One tool per page, among junk lines.
        page = int(params.get("cursor", 0))
        result = {"tools": [{"name": TOOLS[page], "inputSchema": 5}, None, {"name": 7}]}
        result["nextCursor"] = str(page + 1) if page + 1 < len(TOOLS) else None
    if request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": call(params["name"], params["arguments"])}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": -1, "result": {}}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), end="\r\n", flush=True)
if signal.getsignal(signal.SIGTERM) == signal.SIG_IGN:
    time.sleep(600)
