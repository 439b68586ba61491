"""Starts scripted-server on a free loopback port, and talks to it over real HTTP.

A test script takes the program as its first argument, and ends with `harness.main()`:

    with Server("--api-key", "secret") as server:
        server.script("Hello")
        reply = server.post("/v1/chat/completions", {"messages": [...]})
"""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "tests/data/models"
DEADLINE = 120  # seconds, for anything at all, on a crowded machine
CHAT = "/v1/chat/completions"
THOUGHT = "Hm.\n</think>\n\n"  # starts a script whose prompt leaves the thinking open

program = ROOT / "build/cpu/bin/scripted-server"


def main():
    global program
    if len(sys.argv) > 1 and Path(sys.argv[1]).is_file():
        program = Path(sys.argv.pop(1)).resolve()
    unittest.main()


def wait_for(condition, what="the condition"):
    """Returns the first true value of `condition()`."""
    end = time.monotonic() + DEADLINE
    while not (value := condition()):
        if time.monotonic() > end:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return value


def clean_environment(folder):
    """The environment without the user's settings, and with a cache folder under `folder`."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("STRATA_", "LLAMA_"))}
    return kept | {"XDG_CACHE_HOME": str(folder / "cache")}


def chat(*turns, **fields):
    """A chat request whose turns alternate between the user and the assistant."""
    messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
    return {"model": "tiny", "messages": messages, "max_tokens": 4, "reasoning_effort": "none"} | fields


def written_call(name, **arguments):
    """A tool call for a script, as Flash-Next writes one."""
    lines = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{lines}</function>\n</tool_call>"


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def content(self):
        """The message's text in a chat completion."""
        assert self.status == 200, self.text
        return self.json["choices"][0]["message"]["content"]

    @property
    def events(self):
        """The data of each event of a stream, parsed, without the final [DONE]."""
        lines = [line[5:].strip() for line in self.text.split("\n") if line.startswith("data:")]
        return [json.loads(line) for line in lines if line != "[DONE]"]


class Server:
    """One running server. `options` are its flags; `key`, if set, goes with every request.

    All that it stores is under `folder`, by default a temporary one.
    """

    def __init__(self, *options, model=MODELS / "qwen4exp.gguf", folder=None, key=None, environment=None):
        self._temporary = tempfile.TemporaryDirectory(prefix="strata tést ")
        self.folder = Path(folder or self._temporary.name)
        self.key = key
        self._log = Path(self._temporary.name) / "server.log"
        usual = ["--port", 0, "--threads", 1, "--device", "cpu"]
        usual += ["--conversation-cache-min-free-mib", 0, "--min-free-disk", "0M"]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in (program, *([model] if model else []), *usual, *options)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=clean_environment(self.folder) | (environment or {}),
            )
        try:
            self.url, port = self.wait_for_log(r"Listening on (http://\S+:(\d+))").groups()
            self.port = int(port)
            self.wait_for_log(r"(?m)^(Ready|Waiting for the first request)")
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *problem):
        self.close()

    def close(self):
        """Kills the server, if it is still running."""
        self.process.kill()
        self.process.wait()
        self._temporary.cleanup()

    def stop(self):
        """Asks the server to stop, and returns its exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(DEADLINE)

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8", errors="replace")

    def wait_for_log(self, pattern):
        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not ended, f"the server ended with {self.process.returncode}:\n{self.log}"
            return match

        return wait_for(found, f"{pattern!r} in the log")

    def send(self, method, path, body=None, headers=None):
        """Sends a request, and returns the connection: close it to disconnect, or pass it to `receive`."""
        fields = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        if body is not None:
            fields["Content-Type"] = "application/json"
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE)
        connection.request(method, path, body, fields | (headers or {}))
        return connection

    @staticmethod
    def receive(connection):
        try:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def request(self, method, path, body=None, headers=None):
        return self.receive(self.send(method, path, body, headers))

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def post(self, path, body=None, headers=None):
        return self.request("POST", path, body, headers)

    def records(self):
        """The requests that have ended, newest first."""
        return self.get("/api/requests").json["requests"]

    def wait_for_queue(self, running, waiting):
        wanted = {"running": running, "waiting": waiting}.items()
        wait_for(lambda: wanted <= self.get("/status").json["queue"].items(), f"a queue of {wanted}")

    def script(self, text="", **how):
        """Queues the text that the model will generate for one job, and returns its tokens.

        Jobs take scripts in turn. If the request's grammar constraint refuses a token, the script ends there.

        tokens=[...]       instead of the text, in which special tokens are parsed
        stop=False         the model goes on by itself afterwards
        match=TEXT         only for a job whose prompt holds this
        pace=SECONDS       for each token
        pause_at=N         holds the engine before token N, until `resume` or until the client leaves
        pause_in_prompt=N  likewise, once N tokens of the prompt are prefilled
        fail_at=N          fails before token N, with failure="memory" or failure=MESSAGE
        """
        return self._test("script", {"text": text, **how})["tokens"]

    def jobs(self):
        """The latest jobs, oldest first: `prompt` as text, `tokens`, `boundaries` and the sampling."""
        return self._test("jobs", {})

    def control(self, **orders):
        """Returns how many threads are `paused` and how many `scripts` are left.

        resume=True, clear=True  ends the pauses; drops the scripts
        pause_load=True          holds the next load, until `resume`
        load_failure=MESSAGE     every load fails, until it is ""
        break_replica=N          its device fails for good
        """
        return self._test("control", orders)

    def wait_for_pause(self, count=1):
        wait_for(lambda: self.control()["paused"] == count, "a pause")

    def resume(self):
        self.control(resume=True)

    def _test(self, route, body):
        reply = self.post(f"/test/{route}", body)
        assert reply.status == 200, reply.text
        return reply.json
