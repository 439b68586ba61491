"""Open WebUI, set up as docs/clients.md says, through its HTTP API. scripts/long/open-webui runs this."""

import http.client
import json
import math
import os
import re
import shlex
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

import harness

EMBEDDINGS = harness.ROOT / "tests/data/embeddings"
CHAT_MODELS = "qwen4exp", "qwen35moe"
OFFLINE = {"OFFLINE_MODE": "true", "ENABLE_VERSION_UPDATE_CHECK": "false", "ANONYMIZED_TELEMETRY": "false"}
THINKING, ANSWER = "Rayleigh explained it.", "Air scatters blue light, 蓝色, the most."
WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}


def documented_settings(block):
    """The variables and the command's arguments in one block of code under the heading."""
    section = (harness.ROOT / "docs/clients.md").read_text().partition("## Open WebUI\n")[2]
    *exports, command = map(shlex.split, re.findall(r"(?s)```sh\n(.*?)\n```", section)[block].split("\n"))
    return dict(word.split("=") for words in exports for word in words[1:]), command[1:]


def cosine(first, second):
    return sum(a * b for a, b in zip(first, second, strict=True)) / math.hypot(*first) / math.hypot(*second)


class Connection:
    """The tests. A subclass says which settings to use, and what Open WebUI adds to a model's name."""

    @classmethod
    def setUpClass(cls):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "Open WebUI must be confined"
        harness.DEADLINE = 600
        others = f"{harness.MODELS / CHAT_MODELS[1]}.gguf,{EMBEDDINGS / 'embedder.gguf'}"
        cls.server = cls.enterClassContext(harness.Server("--models", others, "--max-context", 4096))
        home = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        documented, arguments = documented_settings(cls.block)
        settings = {
            name: text.replace("http://127.0.0.1:8080", cls.server.url) for name, text in documented.items()
        }
        settings |= {"RAG_EMBEDDING_MODEL": "embedder", "HOME": str(home), "DATA_DIR": str(home)}
        cls.port, cls.token, cls.log = int(arguments[-1]), "", home / "open-webui.log"
        with cls.log.open("wb") as log:
            process = subprocess.Popen(
                [os.environ["OPEN_WEBUI"], *arguments],
                cwd=home,
                env={"PATH": "/usr/bin:/bin"} | OFFLINE | settings,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        cls.addClassCleanup(process.wait)
        cls.addClassCleanup(process.kill)

        def listening():
            assert process.poll() is None, cls.log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", cls.port)) == 0

        harness.wait_for(listening, "Open WebUI")
        account = {"name": "Tester", "email": "tester@example.com", "password": "only for this test"}
        cls.token = cls.call("/api/v1/auths/signup", account).json["token"]

    @classmethod
    def call(cls, path, body=None):
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {cls.token}"} if cls.token else {}
        connection = http.client.HTTPConnection("127.0.0.1", cls.port, timeout=harness.DEADLINE)
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
        reply = harness.Server.receive(connection)
        assert reply.status == 200, "\n".join([reply.text, cls.log.read_text()[-4000:], cls.server.log])
        return reply

    def chat(self, model, question, answer=ANSWER, **fields):
        self.server.script(f"{THINKING}\n</think>\n\n{answer}", match=question)
        messages = [{"role": "user", "content": question}]
        return self.call("/api/chat/completions", {"model": model + self.tag, "messages": messages} | fields)

    def test_it_lists_the_models(self):
        listed = {model["id"] for model in self.call("/api/models").json["data"]}
        self.assertEqual(listed, {name + self.tag for name in (*CHAT_MODELS, "embedder")})

    def test_it_chats_with_the_model_that_was_chosen(self):
        for model in CHAT_MODELS:
            with self.subTest(model):
                message = self.chat(model, "Why is the sky blue?", stream=False).json["choices"][0]["message"]
                self.assertEqual(message["content"], ANSWER)
                self.assertEqual(message["reasoning_content"].strip(), THINKING)
                self.assertEqual(self.server.get("/status").json["model"], model)
                self.assertIn(self.chat_route, json.dumps(self.server.records()[0]))

    def test_it_streams_a_reply(self):
        events = self.chat(CHAT_MODELS[0], "And the sea?", stream=True).events
        deltas = [choice["delta"] for event in events for choice in event["choices"]]
        self.assertEqual("".join(delta.get("content") or "" for delta in deltas), ANSWER)
        self.assertEqual("".join(delta.get("reasoning_content") or "" for delta in deltas).strip(), THINKING)

    def test_it_passes_on_a_tool_call(self):
        written = harness.written_call("weather", city="Oslo")
        tools = [{"type": "function", "function": WEATHER}]
        reply = self.chat(CHAT_MODELS[0], "Is it raining?", written, stream=False, tools=tools)
        [call] = reply.json["choices"][0]["message"]["tool_calls"]
        self.assertEqual(call["function"]["name"], "weather")
        self.assertEqual(json.loads(call["function"]["arguments"]), {"city": "Oslo"})

    def test_its_search_scores_a_document_as_transformers_does(self):
        document, *queries = json.loads((EMBEDDINGS / "expected.json").read_text())["inputs"][:3]
        added = self.call(
            "/api/v1/retrieval/process/text", {"name": "note", "content": document["text"]}
        ).json
        for query in queries:
            search = {"collection_name": added["collection_name"], "query": query["text"]}
            found = self.call("/api/v1/retrieval/query/doc", search).json
            self.assertEqual(found["documents"], [[document["text"]]])
            # Open WebUI maps the cosine to the range from 0 to 1.
            expected = (1 + cosine(document["last"], query["last"])) / 2
            self.assertAlmostEqual(found["distances"][0][0], expected, delta=2e-3)


class OpenAI(Connection, unittest.TestCase):
    block, tag, chat_route = 0, "", harness.CHAT


class Ollama(Connection, unittest.TestCase):
    block, tag, chat_route = 1, ":latest", "/api/chat"


if __name__ == "__main__":
    harness.main()
