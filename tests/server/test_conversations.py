"""The laws, through HTTP: across restarts and session files, in a batch, and on replicas."""

import os
import select
import shutil
import signal
import tempfile
import unittest
from pathlib import Path

import harness
from harness import CHAT, MODELS, Server, chat, wait_for

STORY = "Once upon a time, a long prompt was read only once. " * 5


def sampled(*turns, seed=1):
    return chat(*turns, temperature=1, seed=seed, max_tokens=12, ignore_eos=True, logprobs=True)


def choice_of(reply):
    """A reply's text, and every token's probability."""
    assert reply.status == 200, reply.text
    return reply.json["choices"][0]


class Resuming(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        with Server() as server:
            cls.uninterrupted = choice_of(server.post(CHAT, cls.first_turn(server)))
            cls.reused = server.records()[0]["reused_tokens"]

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="strata tést ")))
        self.files_only = "--slot-save-path", self.folder, "--conversation-folder", "none"

    @staticmethod
    def first_turn(server):
        """Returns the request for the second turn."""
        server.script("The end.")
        return sampled(STORY, server.post(CHAT, sampled(STORY) | {"ignore_eos": False}).content, "And then?")

    def goes_on(self, server, second_turn, source):
        self.assertEqual(choice_of(server.post(CHAT, second_turn)), self.uninterrupted)
        record = server.records()[0]
        self.assertEqual((record["source"], record["reused_tokens"]), (source, self.reused))
        self.assertGreater(record["reused_tokens"], record["prompt_tokens"] * 0.75)

    def slot(self, server, action, name, status=200):
        reply = server.post(f"/slots/0?action={action}", {"filename": name})
        self.assertEqual(reply.status, status, reply.text)
        return reply.json

    def test_a_conversation_resumes_from_ram(self):
        with Server("--batch", 1) as server:
            second_turn = self.first_turn(server)
            server.post(CHAT, chat("A title, please"))
            self.goes_on(server, second_turn, "ram")

    def test_a_conversation_resumes_after_an_unload(self):
        with Server() as server:
            second_turn = self.first_turn(server)
            server.post("/unload")
            self.goes_on(server, second_turn, "disk")

    def test_a_conversation_resumes_across_a_restart(self):
        with Server("--conversation-folder", self.folder) as server:
            second_turn = self.first_turn(server)
            self.assertEqual(server.stop(), 0)
        with Server("--conversation-folder", self.folder) as server:
            self.goes_on(server, second_turn, "disk")

    def test_from_a_session_file_whose_next_save_was_killed(self):
        with Server(*self.files_only) as server:
            second_turn = self.first_turn(server)
            saved = self.slot(server, "save", "café 1.bin")
            self.assertEqual(saved["n_written"], (self.folder / "café 1.bin").stat().st_size)
            wait_for(lambda: self.freeze_in_a_save(server, "café 1.bin"), "a save to be caught halfway")
        with Server(*self.files_only, "--lazy") as server:
            self.assertEqual(self.slot(server, "restore", "café 1.bin")["n_restored"], saved["n_saved"])
            self.goes_on(server, second_turn, "ram")

    def freeze_in_a_save(self, server, name):
        def halfway():
            return any(self.folder.glob("**/*.incomplete"))

        saving = server.send("POST", "/slots/0?action=save", {"filename": name})
        self.addCleanup(saving.close)
        while not halfway() and not select.select([saving.sock], [], [], 0)[0]:
            pass
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)
        if halfway():
            return True
        server.process.send_signal(signal.SIGCONT)
        server.receive(saving)
        return False

    def test_bad_session_files_are_refused_by_name(self):
        with Server(*self.files_only, model=MODELS / "qwen35moe.gguf") as other:
            self.slot(other, "save", "foreign", 409)
            other.post(CHAT, chat("Hi"))
            self.slot(other, "save", "foreign")
        with Server(*self.files_only) as server:
            second_turn = self.first_turn(server)
            self.slot(server, "save", "good")
            good = (self.folder / "good").read_bytes()
            middle = len(good) // 2
            (self.folder / "flipped").write_bytes(
                good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :]
            )
            (self.folder / "short").write_bytes(good[:middle])
            (self.folder / "empty").touch()
            for name in "foreign", "flipped", "short", "empty":
                self.assertIn(name, self.slot(server, "restore", name, 400)["error"]["message"])
            self.assertIn("absent", self.slot(server, "restore", "absent", 404)["error"]["message"])
            for name in "../out", "/out", "a\\b", "c:out", "..", ".staging", "", "nul\0", 7, None:
                self.slot(server, "save", name, 400)
            self.slot(server, "erase", "good", 400)
            self.assertEqual(choice_of(server.post(CHAT, second_turn)), self.uninterrupted)

    def test_saving_needs_a_folder_and_room(self):
        with Server("--lazy") as server:
            self.slot(server, "save", "one", 501)
        with Server(*self.files_only, "--min-free-disk", "999999T") as server:
            server.post(CHAT, chat("Hi"))
            self.slot(server, "save", "one", 507)


class Twins(unittest.TestCase):
    """Two models that differ in little, served in turn from one folder."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="strata tést ")))
        self.options = "--conversation-folder", self.folder / "kept", "--slot-save-path", self.folder

    def serve(self, contents, name="model.gguf"):
        (self.folder / name).write_bytes(contents)
        os.utime(self.folder / name, (1e9, 1e9))
        template = harness.ROOT / "tests/fixtures/chat-template.jinja"
        return Server(*self.options, "--chat-template", template, model=self.folder / name)

    def test_a_twin_uses_nothing_of_the_first_model_s_and_a_copy_uses_all(self):
        original = (MODELS / "qwen3moe.gguf").read_bytes()
        count = original.index(b"expert_used_count") + len(b"expert_used_count") + 4
        first_turn = chat(STORY, max_tokens=60, reasoning_effort="high")
        second_turn = chat(STORY, "Yes", "More", chat_template_kwargs={"preserve_thinking": True})

        def traces(server):
            server.post(CHAT, second_turn)
            reused, recalled = server.records()[0]["reused_tokens"], "Quietly" in server.jobs()[-1]["prompt"]
            return reused > 0, recalled, server.post("/slots/0?action=restore", {"filename": "saved"}).status

        with self.serve(original) as server:
            server.script("Quietly.\n</think>\n\nYes")
            self.assertEqual(server.post(CHAT, first_turn).content, "Yes")
            server.post("/slots/0?action=save", {"filename": "saved"})
            self.assertEqual(server.stop(), 0)
        for place in count, len(original) - 1000:  # A key, and one bit of one weight.
            twin = bytearray(original)
            twin[place] ^= 1
            with self.subTest(place), self.serve(twin) as server:
                self.assertEqual(traces(server), (False, False, 400))
        with self.serve(original, "copy.gguf") as server:
            self.assertEqual(traces(server), (True, True, 200))

    def test_a_session_that_release_0_1_0_saved_is_restored_by_name(self):
        """The session file holds the tokens from 10 to 49."""
        shutil.copy(harness.ROOT / "tests/data/sessions/granitemoe-version-1.session", self.folder / "old")
        options = *self.options, "--isa", "scalar"
        ask = {"prompt": list(range(10, 51)), "max_tokens": 8, "temperature": 0}
        with Server(*options, "--api-key", "a", key="a", model=MODELS / "granitemoe.gguf") as server:
            restored = server.post("/slots/0?action=restore", {"filename": "old"})
            self.assertEqual(restored.json["n_restored"], 40)
            resumed = server.post("/v1/completions", ask).json
            fresh = server.post("/v1/completions", ask | {"cache_salt": "other"}).json
        self.assertEqual([each["timings"]["cache_n"] for each in (resumed, fresh)], [40, 0])
        self.assertEqual(resumed["choices"], fresh["choices"])
        with Server(*options, model=MODELS / "llama.gguf") as server:
            self.assertIn("another model", server.post("/slots/0?action=restore", {"filename": "old"}).text)


class Company(unittest.TestCase):
    requests = tuple(sampled(f"Story {n}. " * (1 + 3 * n), seed=n) for n in range(8))

    @classmethod
    def setUpClass(cls):
        with Server("--batch", 1, "--spec", 1) as server:
            cls.alone = [choice_of(server.post(CHAT, body)) for body in cls.requests]

    def together(self, server):
        server.control(pause_load=True)
        clients = [server.send("POST", CHAT, body) for body in self.requests]
        server.wait_for_queue(running=0, waiting=8)
        server.wait_for_pause()
        server.resume()
        self.assertEqual([choice_of(server.receive(client)) for client in clients], self.alone)

    def test_eight_at_once_get_what_each_gets_alone(self):
        with Server("--lazy", "--batch", 8, "--expert-cache", 24) as server:
            self.together(server)

    def test_eight_at_once_on_replicas_get_what_each_gets_alone(self):
        with Server("--lazy", "--replicas", 2, "--batch", 4) as server:
            self.together(server)
            self.assertEqual(sorted(record["replica"] for record in server.records()), [0] * 4 + [1] * 4)


class Replicas(unittest.TestCase):
    def setUp(self):
        self.server = self.enterContext(Server("--replicas", 2))

    def ask(self, *turns):
        """Returns the request's record."""
        body = chat(*turns, max_tokens=9)
        body["messages"].insert(0, {"role": "system", "content": STORY})
        self.server.script("Yes")
        self.assertEqual(self.server.post(CHAT, body).content, "Yes")
        return self.server.records()[0]

    def test_new_conversations_spread_and_old_ones_return(self):
        firsts = {name: self.ask(name) for name in "abcd"}
        self.assertEqual([record["replica"] for record in firsts.values()], [0, 1, 0, 1])
        for name in "bdac":
            again = self.ask(name, "Yes", "More")
            self.assertEqual(again["replica"], firsts[name]["replica"])
            self.assertGreaterEqual(again["reused_tokens"], firsts[name]["prompt_tokens"])

    def test_one_replica_restarts_while_the_other_serves(self):
        self.assertEqual(self.ask("a")["replica"], 0)
        self.server.control(pause_load=True, break_replica=0)
        self.server.wait_for_pause()
        health = self.server.get("/health")
        self.assertEqual((health.status, health.json["replicas"]), (200, 1))
        self.assertEqual(self.ask("a", "Yes", "More")["replica"], 1)
        self.server.resume()
        wait_for(lambda: self.server.get("/health").json["replicas"] == 2)
        self.assertEqual(self.ask("b")["replica"], 0)


if __name__ == "__main__":
    harness.main()
