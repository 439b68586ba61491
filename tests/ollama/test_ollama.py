"""Ollama's API, through the official Python package. Usage: test_ollama.py SCRIPTED_SERVER"""

import http.client
import json
import math
import random
import sys
import tempfile
import unittest
from datetime import UTC, datetime, timedelta
from pathlib import Path

import harness
import ollama
from harness import CHAT, MODELS, THOUGHT, Server, wait_for, written_call

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from gguf_file import rename_tokens

MODEL, CONTEXT = "qwen4exp", 1024
HELLO = [{"role": "user", "content": "Hello"}]
EMBEDDINGS = harness.ROOT / "tests/data/embeddings"
INPUTS = json.loads((EMBEDDINGS / "expected.json").read_text())["inputs"]
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "", "parameters": SCHEMA}} for name in "fg"
]


def code_model(folder):
    """The tiny Qwen3, with three of its special tokens renamed to Qwen's fill-in tokens."""
    old = "<|vision_start|>", "<|vision_end|>", "<|image_pad|>"
    new = "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"
    return rename_tokens(MODELS / "qwen3.gguf", folder / "code.gguf", old, new)


class Case(unittest.TestCase):
    @classmethod
    def start(cls, *options, **how):
        cls.server = cls.enterClassContext(Server("--max-context", CONTEXT, *options, **how))
        cls.client = cls.connect(cls.server.key)

    @classmethod
    def connect(cls, key):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        client = ollama.Client(cls.server.url, headers=headers, timeout=harness.DEADLINE, verify=False)
        return cls.enterClassContext(client)

    def tearDown(self):
        self.server.control(clear=True, resume=True)

    def chat(self, script, messages=HELLO, think=False, **fields):
        self.server.script(script)
        reply = self.client.chat(MODEL, messages, think=think, **fields)
        return list(reply) if fields.get("stream") else reply

    def generate(self, script, prompt="Hello", think=False, **fields):
        self.server.script(script)
        reply = self.client.generate(MODEL, prompt, think=think, **fields)
        return list(reply) if fields.get("stream") else reply

    def job(self):
        return self.server.jobs()[-1]

    def openai_prompt(self, messages, **fields):
        self.assertEqual(self.server.post(CHAT, harness.chat(**fields) | {"messages": messages}).status, 200)
        return self.job()["prompt"]

    def loaded(self):
        return {model.model for model in self.client.ps().models}

    def assert_refused(self, status, words, call, *args, **fields):
        with self.assertRaises(ollama.ResponseError) as caught:
            call(*args, **fields)
        self.assertEqual(caught.exception.status_code, status)
        self.assertRegex(caught.exception.error, words)


class Replies(Case):
    @classmethod
    def setUpClass(cls):
        cls.start("--cors-origins", "https://chat.test,app://notes", "--trusted-origins", "https://own.test")

    def test_a_whole_reply_has_its_counts_and_durations(self):
        tokens = self.server.script(THOUGHT + "Hé 😀")
        reply = self.client.chat("QWEN4EXP:latest", HELLO, think=True)
        said = reply.message
        self.assertEqual((said.role, said.thinking.strip(), said.content), ("assistant", "Hm.", "Hé 😀"))
        self.assertEqual((reply.model, reply.done, reply.done_reason), ("QWEN4EXP:latest", True, "stop"))
        self.assertEqual(
            (reply.prompt_eval_count, reply.eval_count), (len(self.job()["tokens"]), len(tokens))
        )
        parts = reply.load_duration, reply.prompt_eval_duration, reply.eval_duration
        self.assertGreater(min(parts), 0)
        self.assertGreater(reply.total_duration, max(parts))
        self.assertLess(
            abs(datetime.fromisoformat(reply.created_at) - datetime.now(UTC)), timedelta(minutes=9)
        )

    def test_a_stream_has_the_same_text(self):
        for chunks, text, thinking in [
            (self.chat(THOUGHT + "Hé 😀", think=True, stream=True), "content", lambda chunk: chunk.message),
            (self.generate(THOUGHT + "Hé 😀", think=True, stream=True), "response", lambda chunk: chunk),
        ]:
            self.assertEqual("".join(thinking(chunk)[text] for chunk in chunks), "Hé 😀")
            self.assertEqual("".join(thinking(chunk).thinking or "" for chunk in chunks).strip(), "Hm.")
            self.assertEqual([chunk.done for chunk in chunks], [False] * (len(chunks) - 1) + [True])
            self.assertGreater(len(chunks), 3)

    def test_curl_s_requests_stream_by_default(self):
        for headers in {}, {"Content-Type": "application/x-www-form-urlencoded"}:
            self.server.script("Hi")
            connection = http.client.HTTPConnection("127.0.0.1", self.server.port, timeout=harness.DEADLINE)
            connection.request("POST", "/api/generate", json.dumps({"prompt": "a", "think": False}), headers)
            reply = self.server.receive(connection)
            self.assertEqual(reply.headers["Content-Type"], "application/x-ndjson")
            self.assertEqual("".join(json.loads(line)["response"] for line in reply.text.splitlines()), "Hi")
        for method, path in ("GET", "/"), ("HEAD", "/"), ("HEAD", "/api/tags"), ("HEAD", "/api/version"):
            self.assertEqual(self.server.request(method, path).status, 200)

    def test_a_stream_does_not_repeat_a_huge_name(self):
        chunks = self.client.generate("m" * 100_000, "a", stream=True, options={"num_predict": 3})
        self.assertEqual({chunk.model for chunk in chunks}, {MODEL})
        self.assert_refused(404, "no model", self.client.generate, "m" * 100_000)

    def test_the_served_document_describes_the_routes(self):
        paths = self.server.get("/openapi.json").json["paths"]
        for name in "chat generate embed embeddings tags show ps version pull delete".split():  # noqa: SIM905
            self.assertIn(f"/api/{name}", paths)

    def test_each_way_to_end(self):
        for options, wanted in [
            ({"num_predict": 2}, ("12", "length")),
            ({"stop": ["34"]}, ("12", "stop")),
            ({"num_predict": -1}, ("12345", "stop")),
            ({"num_predict": -2}, ("12345", "stop")),
        ]:
            reply = self.generate("12345", options=options)
            self.assertEqual((reply.response, reply.done_reason), wanted)

    def test_tools_are_called_and_their_results_follow_the_calls(self):
        script = written_call("f", a="x") + "\n" + written_call("g", a="y")
        streamed = self.chat(script, tools=TOOLS, stream=True)
        whole = self.chat(script, tools=TOOLS)
        for chunks in streamed, [whole]:
            calls = [call.function for chunk in chunks for call in chunk.message.tool_calls or []]
            self.assertEqual([(f.name, f.arguments) for f in calls], [("f", {"a": "x"}), ("g", {"a": "y"})])
            self.assertEqual(chunks[-1].done_reason, "stop")
        for results in [
            [{"content": "second", "tool_name": "g"}, {"content": "first", "tool_name": "f"}],
            [{"content": "first"}, {"content": "second"}],
        ]:
            self.chat("Done", [*HELLO, whole.message, *({"role": "tool"} | r for r in results)], tools=TOOLS)
            self.assertRegex(self.job()["prompt"], r"(?s)<function=g>.*response>\nfirst.*response>\nsecond")

    def test_a_format_constrains_the_answer(self):
        self.assertEqual(self.chat('{"b": 1}', format="json").message.content, '{"b": 1}')
        self.assertRegex(
            self.chat("Well", format="json", options={"num_predict": 4}).message.content, r"^\s*\{"
        )
        self.assertEqual(self.chat("Well", format="").message.content, "Well")
        self.assertEqual(json.loads(self.generate("Well", format={"enum": ["no"]}).response), "no")

    def test_options_are_obeyed_or_named_in_the_log(self):
        same = {"temperature": 0.5, "top_k": 7, "top_p": 0.75, "min_p": 0.125, "seed": 3}
        options = same | {"repeat_penalty": 1.5, "repeat_last_n": 9, "num_predict": 5}
        options |= {"num_ctx": 99999, "num_gpu": 0, "mirostat": 0, "a\nb": 1, "num_thread": None}
        self.chat("Hi", options=options, keep_alive="5m", tools=TOOLS[:1])
        wanted = same | {"repetition_penalty": 1.5, "penalty_window": 9, "max_new_tokens": 5}
        self.assertEqual({name: self.job()[name] for name in wanted}, wanted)
        self.server.wait_for_log(r"ignored num_ctx, num_gpu, .a\\\w+., keep_alive\W*\n")

    def test_a_long_prompt_is_refused_and_never_truncated(self):
        options = {"num_ctx": 99999}
        self.assert_refused(400, "context", self.client.generate, MODEL, "word " * 2000, options=options)
        self.assert_refused(400, "context", self.client.generate, MODEL, "a", context=[5] * CONTEXT)
        reply = self.generate("1234567890" * 9, context=[5] * (CONTEXT - 40))
        self.assertEqual((reply.done_reason, len(reply.context)), ("length", CONTEXT))

    def test_generate_s_prompts(self):
        self.generate("Hi", system="Be brief.")
        self.assertEqual(
            self.job()["prompt"], self.openai_prompt([{"role": "system", "content": "Be brief."}, *HELLO])
        )
        for fields in {"raw": True}, {"template": "{{ .Prompt }}"}:
            self.assertIsNone(self.generate("Hi", "<|im_start|>a", **fields).context)
            self.assertEqual(self.job()["prompt"], "<|im_start|>a")

    def test_context_continues_a_conversation_from_the_cache(self):
        said = self.server.script("Hi there")
        first = self.client.generate(MODEL, "Good day", think=False)
        self.assertEqual(first.context, self.job()["tokens"] + said)
        body = {"prompt": "More", "context": first.context, "think": False, "stream": False}
        second = self.server.post("/api/generate", body | {"options": {"num_predict": 1}}).json
        self.assertGreaterEqual(second["prompt_eval_cached_count"], len(first.context) - 1)
        turns = harness.chat("Good day", "Hi there", "More")["messages"]
        self.assertTrue(self.job()["prompt"].endswith(self.openai_prompt(turns).partition("Hi there")[2]))
        self.assertIn("Hi there<|im_end|>\n<|im_start|>user\nMore", self.server.jobs()[-2]["prompt"])

    def test_log_probabilities_are_those_of_openai_s_api(self):
        fields = {"logprobs": True, "top_logprobs": 2}
        self.server.script("Hé you")
        [choice] = self.server.post(CHAT, harness.chat("Hello", max_tokens=99, **fields)).json["choices"]
        wanted = choice["logprobs"]["content"]
        for chunks in [self.chat("Hé you", **fields)], self.generate("Hé you", stream=True, **fields):
            scores = [score for chunk in chunks for score in chunk.logprobs or []]
            for score, other in zip(scores, wanted, strict=True):
                self.assertEqual((score.token, len(score.top_logprobs)), (other["token"], 2))
                self.assertAlmostEqual(score.logprob, other["logprob"], delta=0.05)

    def test_a_picture_becomes_a_note(self):
        parts = [{"type": "image_url", "image_url": {"url": "data:,"}}, {"type": "text", "text": "Hello"}]
        wanted = self.openai_prompt([{"role": "user", "content": parts}])
        self.chat("Hi", [HELLO[0] | {"images": [b"\x89PNG"]}])
        self.assertEqual(self.job()["prompt"], wanted)
        self.generate("Hi", images=[b"\x89PNG"])
        self.assertEqual(self.job()["prompt"], wanted)
        self.server.wait_for_log(r"/api/generate.*1 image omitted")

    def test_a_failure_reaches_the_client_even_in_a_stream(self):
        self.server.script("12345", fail_at=3, failure="a read failed")
        self.assert_refused(500, "a read failed", self.client.chat, MODEL, HELLO, think=False)
        self.server.script("12345", fail_at=3, failure="a read failed")
        chunks = self.client.generate(MODEL, "Hello", think=False, stream=True)
        self.assertEqual(next(chunks).response, "1")
        self.assert_refused(-1, "a read failed", list, chunks)

    def test_a_disconnect_cancels_the_job(self):
        self.server.script("12345", pause_at=3)
        chunks = self.client.chat(MODEL, HELLO, think=False, stream=True)
        next(chunks)
        self.server.wait_for_pause()
        chunks.close()
        self.server.wait_for_queue(0, 0)

    def test_bad_requests_are_refused_in_ollama_s_format(self):
        for fields, words in [
            ({"format": "xml"}, "format"),
            ({"think": "very"}, "think"),
            ({"keep_alive": "soon"}, "keep_alive"),
            ({"options": {"temperature": "hot"}}, "temperature"),
            ({"options": {"num_predict": -3}}, "options.num_predict"),
            ({"top_logprobs": 21}, "top_logprobs"),
            ({"raw": True, "system": "a"}, "system"),
            ({"template": "{{ .System }}"}, "template"),
            ({"context": [10**6]}, "context"),
            ({"context": [-1, -1]}, "context"),
            ({"context": [5], "suffix": "b"}, "context"),
            ({"suffix": "a"}, "fill"),
        ]:
            reply = self.server.post("/api/generate", {"prompt": "a"} | fields)
            self.assertEqual(reply.status, 400, fields)
            self.assertRegex(reply.json["error"], words)
        for path, status in ("/api/chat", 400), ("/api/tags", 405), ("/api/blobs/sha256:0", 404):
            reply = self.server.post(path, b"{")
            self.assertEqual((reply.status, type(reply.json["error"])), (status, str))

    def test_no_value_of_any_field_is_a_server_error(self):
        chance = random.Random(1)
        values = [None, True, -1, 2, 1e99, "", "json", [], [None], [3], ["a"], [{}], {}, {"stop": 1}]
        names = (
            "model suffix system template context raw images format options keep_alive think logprobs tools"
        )
        names += (
            " messages input truncate dimensions stream prompt role content tool_calls tool_name thinking"
        )
        for _ in range(150):
            odd = {name: chance.choice(values) for name in chance.sample(names.split(), 2)}
            message = {"role": chance.choice(["user", "assistant", "tool"]), "content": "a"} | odd
            body = {"prompt": "a", "messages": [*HELLO, message], "max_tokens": 1} | odd
            reply = self.server.post("/api/" + chance.choice(["chat", "generate", "embed", "show"]), body)
            self.assertIn(reply.status, (200, 400, 404), body)

    def test_no_request_changes_the_models(self):
        client = self.client
        for call, args in (client.pull, ["hf:a/b"]), (client.push, [MODEL]), (client.delete, [MODEL]):
            self.assert_refused(403, "--models-dir", call, *args)
        self.assert_refused(403, "--models-dir", client.copy, MODEL, "other")
        self.assert_refused(403, "--models-dir", client.create, "other", from_=MODEL)

    def test_listed_origins_may_use_inference_but_no_control(self):
        def allowed(path, origin):
            reply = self.server.request("OPTIONS", path, None, {"Origin": origin})
            return reply.headers["Access-Control-Allow-Origin"] == origin

        opened = (
            "/api/chat /api/generate /api/embed /api/tags /api/show /completion /infill /tokenize /rerank"
        )
        for path in opened.split():
            self.assertTrue(allowed(path, "https://chat.test") and allowed(path, "app://notes"), path)
            self.assertFalse(allowed(path, "https://evil.test"), path)
        for path in (
            "/load",
            "/models/unload",
            "/settings",
            "/config",
            "/slots/0",
            "/api/requests",
            "/mcp/call",
        ):
            self.assertFalse(allowed(path, "https://chat.test"), path)

        def post(origin, **fields):
            body = {"keep_alive": 0, "stream": False, "options": {"num_predict": 1}} | fields
            return self.server.post("/api/generate", body, {"Origin": origin, "Content-Type": "text/plain"})

        self.assertEqual(post("https://evil.test", prompt="a").status, 403)
        self.assertEqual(post("https://chat.test", prompt="a").status, 200)
        self.assertEqual(post("https://chat.test").status, 403)
        self.assertEqual(self.loaded(), {MODEL + ":latest"})
        self.assertEqual(post("https://own.test").json["done_reason"], "unload")
        self.assertEqual(self.loaded(), set())


class Effort(Case):
    @classmethod
    def setUpClass(cls):
        template = Path(cls.enterClassContext(tempfile.TemporaryDirectory())) / "effort.jinja"
        usual = (harness.ROOT / "tests/fixtures/chat-template.jinja").read_text()
        template.write_text("effort={{ reasoning_effort }};" + usual)
        cls.start("--chat-template", template)

    def test_think_means_what_reasoning_effort_does(self):
        prompts = set()
        for think, effort in (False, "none"), ("low", "low"), ("medium", "medium"), ("high", "high"):
            wanted = self.openai_prompt(HELLO, reasoning_effort=effort)
            self.client.chat(MODEL, HELLO, think=think, options={"num_predict": 1})
            self.assertEqual(self.job()["prompt"], wanted)
            prompts.add(wanted)
        self.assertEqual(len(prompts), 4)


class Keys(Case):
    @classmethod
    def setUpClass(cls):
        cls.start("--api-key", "one,two", "--max-body", "1M", "--batch", 1, "--max-queue", 1, key="one")

    def test_a_key_is_needed(self):
        stranger = self.connect("three")
        self.assert_refused(401, "key", stranger.list)
        self.assert_refused(401, "key", stranger.generate, MODEL, keep_alive=0)

    def test_keys_share_neither_caches_nor_records(self):
        body = {"prompt": "A secret. " * 9, "stream": False, "options": {"num_predict": 1}}
        one, two = ({"Authorization": f"Bearer {key}"} for key in ("one", "two"))
        cached = [
            self.server.post("/api/generate", body, key).json["prompt_eval_cached_count"]
            for key in (one, one)
        ]
        self.assertGreater(cached[1], cached[0])
        self.assertEqual(self.server.get("/api/requests", two).json["requests"], [])
        self.assertEqual(self.server.post("/api/generate", body, two).json["prompt_eval_cached_count"], 0)
        self.assertNotIn("secret", self.server.log)

    def test_the_body_and_the_queue_have_limits(self):
        self.assert_refused(413, "--max-body", self.client.generate, MODEL, "a" * (1 << 20))
        self.server.script("12", pause_at=1)
        body = {"prompt": "a", "options": {"num_predict": 3}}
        for waiting in 0, 1:
            self.addCleanup(self.server.send("POST", "/api/generate", body).close)
            self.server.wait_for_queue(1, waiting)
        self.assert_refused(429, "--max-queue", self.client.chat, MODEL, HELLO)


class SeveralModels(Case):
    @classmethod
    def setUpClass(cls):
        code = code_model(Path(cls.enterClassContext(tempfile.TemporaryDirectory())))
        cls.start("--lazy", "--aliases", "fast:8b", "--models", f"{code},{EMBEDDINGS / 'embedder.gguf'}")

    def test_they_are_listed_and_described(self):
        models = self.client.list().models
        names = [MODEL + ":latest", "fast:8b", "code:latest", "embedder:latest"]
        self.assertEqual([model.model for model in models], names)
        self.assertEqual(len({model.digest for model in models}), 3)
        file = (MODELS / f"{MODEL}.gguf").stat()
        self.assertEqual((models[0].size, models[0].details.family), (file.st_size, MODEL))
        self.assertAlmostEqual(models[0].modified_at.timestamp(), file.st_mtime, delta=3)
        first, alias, code, embedder = (self.client.show(name) for name in names)
        self.assertEqual(first, alias)
        self.assertEqual(first.capabilities, ["completion", "tools", "thinking"])
        self.assertEqual(first.modelinfo[f"{MODEL}.context_length"], CONTEXT)
        self.assertIn("insert", code.capabilities)
        self.assertEqual(embedder.capabilities, ["embedding"])
        self.assertRegex(self.server.get("/api/version").json["version"], r"^\d+\.\d+\.\d+$")

    def test_an_empty_request_loads_or_unloads_the_model_that_it_names(self):
        for name in MODEL, "code", "embedder":
            self.assertEqual(self.client.generate(name, keep_alive="0s").done_reason, "unload")
        self.assertEqual(self.loaded(), set())
        for _ in range(2):
            self.assertEqual(self.client.chat("code:latest").done_reason, "load")
        self.assertEqual(self.client.embed("embedder").embeddings, [])
        self.assertEqual(self.loaded(), {"code:latest", "embedder:latest"})
        for model in self.client.ps().models:
            self.assertTrue(model.size > model.size_vram == 0 and model.expires_at > datetime.now(UTC))
        self.assertEqual(self.client.chat("code", keep_alive=0).done_reason, "unload")
        self.assertEqual(self.loaded(), {"embedder:latest"})
        self.assert_refused(404, "no model", self.client.generate, "other", keep_alive=0)
        self.server.control(load_failure="no room")
        self.addCleanup(self.server.control, load_failure="")
        self.assert_refused(503, "no room", self.client.generate, MODEL)

    def test_keep_alive_zero_lets_running_requests_finish(self):
        self.server.script("12345", pause_at=3)
        chunks = self.client.generate(MODEL, "a", think=False, stream=True, keep_alive=0)
        text = next(chunks).response
        self.server.wait_for_pause()
        self.assertIn(MODEL + ":latest", self.loaded())
        self.server.resume()
        self.assertEqual(text + "".join(chunk.response for chunk in chunks), "12345")
        wait_for(lambda: MODEL + ":latest" not in self.loaded())

    def test_each_request_reaches_its_model(self):
        def reply(name):
            return self.client.generate(name, "Once", raw=True, options={"temperature": 0, "num_predict": 8})

        body = {"prompt": "Once", "temperature": 0, "max_tokens": 8}
        texts = {
            name: self.server.post("/v1/completions", body | {"model": name}).json["choices"][0]["text"]
            for name in (MODEL, "code")
        }
        self.assertNotEqual(texts[MODEL], texts["code"])
        for name, model in ("code:latest", "code"), ("fast:8b", MODEL), ("code", "code"), ("llama3", MODEL):
            self.assertEqual(reply(name).response, texts[model])
        self.assert_refused(400, "chat model", reply, "embedder")

    def test_a_suffix_fills_in(self):
        body = {"model": "code", "input_prefix": "x", "input_suffix": "z", "n_predict": 0}
        self.assertIn(
            "<|fim_prefix|>x<|fim_suffix|>z<|fim_middle|>", self.server.post("/infill", body).json["prompt"]
        )
        wanted = self.job()["tokens"]
        self.client.generate("code", "x", suffix="z", options={"num_predict": 1})
        self.assertEqual(self.job()["tokens"], wanted)

    def assert_near(self, actual, expected, limit):
        self.assertLess(max(abs(a - b) for a, b in zip(actual, expected, strict=True)), limit)

    def test_embeddings_are_those_of_transformers(self):
        for size in None, 10:
            reply = self.client.embed("embedder:latest", [case["text"] for case in INPUTS], dimensions=size)
            self.assertEqual(reply.prompt_eval_count, sum(len(case["ids"]) for case in INPUTS))
            for vector, case in zip(reply.embeddings, INPUTS, strict=True):
                raw = case["last"][:size]
                self.assert_near(vector, [value / math.hypot(*raw) for value in raw], 2e-3)
        older = self.client.embeddings("any", INPUTS[1]["text"], options={"num_batch": 2})
        self.assert_near(older.embedding, INPUTS[1]["last"], 0.02)
        self.server.wait_for_log(r"/api/embeddings.*ignored num_batch")

    def test_embed_truncates_only_when_told_to(self):
        context = self.client.show("embedder").modelinfo["qwen3.context_length"]
        long = "word " * 2000
        for given in long, ["word", long], long * 500:
            for fields in {}, {"truncate": False}:
                self.assert_refused(
                    400, "set truncate to true", self.client.embed, "embedder", given, **fields
                )
        self.assert_refused(400, "shorten it, or raise", self.client.embeddings, "embedder", long)
        self.assertEqual(self.client.embed("embedder", long, truncate=True).prompt_eval_count, context)
        self.server.wait_for_log(rf"/api/embed .*; 1 input truncated to {context} tokens")
        body = {"model": "embedder", "truncate": True, "options": {"num_batch": 2}}
        self.server.post("/api/embed", body | {"input": [long, "word", [5] * context, [5] * (context + 1)]})
        self.server.wait_for_log(rf"/api/embed .*ignored num_batch; 2 inputs truncated to {context} tokens")
        self.assert_refused(400, "embedding model", self.client.embed, MODEL, "word")


if __name__ == "__main__":
    harness.main()
