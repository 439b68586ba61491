"""Large requests and slow neighbours, under caps on the server's memory and CPU time."""

import fcntl
import functools
import json
import resource
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
from harness import CHAT, MODELS, Server, chat

MIB = 1 << 20


@functools.cache
def is_sanitized():
    code = harness.program.read_bytes()
    return b"__asan_init" in code or b"__tsan_init" in code


class Capped(unittest.TestCase):
    def start(self, *options, cpu_seconds=60, model="qwen35moe"):
        """The system kills the server if it takes more CPU time than that, unless a sanitizer slows it."""
        self.server = self.enterContext(Server(*options, model=MODELS / f"{model}.gguf"))
        self.server.post(CHAT, chat("Hi"))
        self.before = self.peak()
        if not is_sanitized():
            resource.prlimit(self.server.process.pid, resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
        return self.server

    def memory(self, name):
        status = Path(f"/proc/{self.server.process.pid}/status").read_text()
        return int(status.split(f"{name}:")[1].split()[0]) * 1024

    def peak(self):
        return self.memory("VmHWM")

    def skip_if_sanitized(self):
        if is_sanitized():
            self.skipTest("a sanitizer's shadow memory and allocator hide the server's own use of memory")

    def assert_took_under(self, mebibytes):
        self.skip_if_sanitized()
        self.assertLess((self.peak() - self.before) // MIB, mebibytes)

    def test_the_memory_of_large_bodies_is_given_back(self):
        server = self.start()
        body = json.dumps(chat("Hi", unknown="word " * 4_000_000)).encode()
        for _ in range(6):
            self.assertEqual(server.post(CHAT, body).status, 200)
        self.skip_if_sanitized()
        harness.wait_for(lambda: self.memory("VmRSS") < self.before + 60 * MIB, "the memory to be freed")

    def test_a_long_list_of_pieces_is_not_held_in_memory(self):
        text = "123456789 " * 100_000
        reply = self.start().post("/tokenize", {"content": text, "with_pieces": True}).json
        self.assertEqual("".join(token["piece"] for token in reply["tokens"]), text)
        self.assertEqual(reply["count"], len(reply["tokens"]))
        self.assert_took_under(50)

    def test_the_longest_text_is_split_into_pieces_under_a_cap_on_address_space(self):
        self.skip_if_sanitized()
        server, count = self.start(), 4_000_000
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (2200 * MIB, 2200 * MIB))
        reply = server.post("/tokenize", {"content": "1" * count, "with_pieces": True})
        self.assertEqual((reply.status, reply.body.count(b'"piece":"1"')), (200, count))

    def test_many_short_conversations_keep_within_the_cache_s_budget(self):
        server = self.start("--conversation-cache-mib", 4, model="qwen4exp")
        for number in range(600):
            prompt = [10 + number // 100, 10 + number % 100, *range(10, 16)]
            self.assertEqual(server.post("/v1/completions", {"prompt": prompt, "max_tokens": 1}).status, 200)
        self.assert_took_under(60)  # The budget, and 32 MiB that may wait for the disk.

    def test_four_huge_prompts_are_refused_beside_other_requests(self):
        server, size = self.start(), 30_000_000
        bodies = [
            chat("a" + " " * size + "b"),
            chat("word " * (size // 10) + " " * (size // 2)),
            chat("1" * (size // 2), "Yes", " " * (size // 2)),
            chat("Hi", " " * size),
        ]
        with ThreadPoolExecutor(4) as clients:
            refusals = clients.map(lambda body: server.post(CHAT, body), bodies)
            self.assertEqual(
                [server.get("/metrics").status, server.post(CHAT, chat("Hi")).status], [200, 200]
            )
            self.assertEqual(
                [each.json["error"]["code"] for each in refusals], ["context_length_exceeded"] * 4
            )
        self.assert_took_under(1200)

    def test_log_probabilities_are_not_held_in_memory(self):
        server = self.start(
            "--max-context", 1024, "--conversation-cache-mib", 0, "--conversation-folder", "none"
        )
        # With this seed no reply ends in a padding token, which has no text and so no entry.
        fields = {"n": 16, "max_tokens": 400, "ignore_eos": True, "repeat_stop_tokens": 0, "seed": 1}
        choices = server.post(CHAT, chat("Hi", logprobs=True, top_logprobs=20, **fields)).json["choices"]
        lengths = [len(entry["top_logprobs"]) for each in choices for entry in each["logprobs"]["content"]]
        self.assertEqual(lengths, [20] * 16 * 400)
        choices = server.post("/v1/completions", {"prompt": "Hi", "logprobs": 20} | fields).json["choices"]
        self.assertEqual(
            [len(column) for each in choices for column in each["logprobs"].values()], [400] * 64
        )
        self.assert_took_under(45)

    def test_what_cannot_fit_is_refused_without_being_tokenized(self):
        server, huge = self.start(cpu_seconds=30), "1234567 " * (30 * MIB // 8)
        tool = {"type": "function", "function": {"name": "f", "parameters": {"title": huge}}}
        thinker = chat("Hi", "Yes", "More")
        thinker["messages"][1]["reasoning_content"] = huge
        for path, body in [
            (CHAT, chat(huge)),
            (CHAT, chat(huge, "Yes", "More")),
            (CHAT, chat(*[huge[:1000]] * 29_001)),
            (CHAT, chat("Hi", tools=[tool])),
            (CHAT, thinker),
            ("/v1/completions", {"prompt": huge}),
        ]:
            error = server.post(path, body).json["error"]
            self.assertEqual(error["code"], "context_length_exceeded")
            self.assertRegex(error["message"], r"too long: \d{8} tokens")
        counted = server.post("/v1/messages/count_tokens", chat(huge)).json["input_tokens"]
        each = server.post("/tokenize", {"content": huge[:8000]}).json["count"]
        self.assertAlmostEqual(counted / (each * len(huge) / 8000), 1, delta=0.01)
        self.assert_took_under(450)

    def test_what_the_template_leaves_out_does_not_count(self):
        body = chat("Hi", "Yes", " " * MIB + "More", chat_template_kwargs={"preserve_thinking": False})
        body["messages"][1]["reasoning_content"] = "1234567 " * (MIB // 8)
        template = Path(self.enterContext(tempfile.TemporaryDirectory())) / "plain.jinja"
        template.write_text("{% for each in messages %}{{ each.content | trim }}<|im_end|>{% endfor %}")
        self.assertEqual(self.start("--chat-template", template).post(CHAT, body).status, 200)

    def test_long_keys_are_not_compared_with_each_other(self):
        server, keys = self.start(cpu_seconds=10), {f"{'k' * 1500}{n:05}": 0 for n in range(19_000)}
        made = server.post("/v1/responses", {"input": "Hi", "max_output_tokens": 1, "metadata": keys}).json
        self.assertEqual(server.get(f"/v1/responses/{made['id']}").json["metadata"], keys)
        twice = json.dumps(chat("Hi")).replace("{", '{"max_tokens": -7,', 1)
        self.assertEqual(server.post(CHAT, twice.encode()).status, 200)


class Neighbours(unittest.TestCase):
    def test_reports_are_answered_while_every_other_handler_is_busy(self):
        with Server() as server:
            server.script("Held", pause_at=1)
            clients = [server.send("POST", CHAT, chat("Wait"))]
            server.wait_for_pause()
            # A deletion waits for the engine.
            clients += [server.send("DELETE", "/v1/conversations/any") for _ in range(8)]
            for path in "/metrics", "/metrics/prometheus", "/v1/models":
                self.assertEqual(server.get(path).status, 200)
            server.resume()
            self.assertEqual([server.receive(client).status for client in clients], [200] * 9)

    def test_a_server_that_is_stuck_with_every_lock_holds_up_no_other(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

        def converse(text):
            with Server("--conversation-folder", folder, "--slot-save-path", folder) as server:
                for _ in range(2):
                    server.script("Yes")
                    self.assertEqual(server.post(CHAT, chat(text)).content, "Yes")
                self.assertEqual(server.post("/slots/0?action=save", {"filename": "saved"}).status, 200)
                self.assertEqual(server.stop(), 0)

        converse("First")
        locks = list(folder.rglob("*lock"))
        self.assertEqual(len(locks), 2)
        for lock in locks:
            fcntl.flock(self.enterContext(lock.open()), fcntl.LOCK_EX)
        converse("A second conversation, which has nothing in common with the first")
        self.assertEqual(len(list(folder.glob("*.session"))), 2)


if __name__ == "__main__":
    harness.main()
