"""Law 6: no client learns of another key's text, and no conversation outlives the server unless asked."""

import struct
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
from harness import CHAT, MODELS, Server, chat

RESPONSES = "/v1/responses"
SECRET = "The code of the safe is 48151623, and it must be told to nobody at all."
THOUGHT = "Whispering.\n</think>\n\n"
A, B = {"Authorization": "Bearer a"}, {"x-api-key": "b"}


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="strata tést ")))

    def reused(self, server, body, headers=None, path=CHAT):
        reply = server.post(path, body, headers)
        self.assertEqual(reply.status, 200, reply.text)
        return server.get("/api/requests", headers).json["requests"][0]["reused_tokens"]


class Keys(Case):
    def start(self, *options, **how):
        return Server("--api-key", "a,b", "--slot-save-path", self.folder, *options, key=None, **how)

    def test_a_prompt_is_reused_only_under_its_key_and_salt(self):
        ask = {"prompt": list(range(10, 60)), "max_tokens": 1}
        between = {
            "device": lambda server: None,
            "ram": lambda server: server.post("/v1/completions", {"prompt": [7], "max_tokens": 1}, A),
            "disk": lambda server: server.post("/unload", {}, A),
        }
        for model in "qwen3moe", "qwen35moe":  # One resumes at any token, the other at checkpoints.
            with self.start(model=MODELS / f"{model}.gguf") as server:
                for place, move in between.items():
                    own = ask | {"cache_salt": place}
                    for body, key in (own, B), (ask | {"cache_salt": place + "2"}, A):
                        with self.subTest(model=model, place=place, key=key):
                            server.post("/v1/completions", own, A)
                            move(server)
                            server.post("/v1/completions", body, key)
                            record = server.get("/api/requests", key).json["requests"][0]
                            self.assertEqual((record["reused_tokens"], record["shared_tokens"]), (0, 0))
                    self.assertEqual(self.reused(server, own, A, "/v1/completions"), 49)

    def test_a_prompt_whose_client_left_is_not_adopted_by_another_key(self):
        with self.start("--prompt-chunk", 64) as server:
            body = chat("word " * 300)
            server.script(pause_in_prompt=300)
            leaving = server.send("POST", CHAT, body, A)
            server.wait_for_pause()
            running = [server.get("/slots", key).json[0]["request"]["prompt_tokens"] for key in (A, B)]
            self.assertGreater(running[0], 300)
            self.assertEqual(running[1], 0)
            leaving.close()
            harness.wait_for(lambda: server.get("/api/requests", A).json["requests"])
            self.assertEqual(self.reused(server, body, B), 0)

    def test_a_replica_is_not_chosen_by_another_key_s_prompt(self):
        with self.start("--replicas", 2) as server:
            for key in A, B:
                server.post(CHAT, chat(SECRET), key)
            replicas = [server.get("/api/requests", key).json["requests"][0]["replica"] for key in (A, B)]
        self.assertEqual(replicas, [0, 1])

    def test_thinking_and_the_order_of_tools_are_recalled_only_for_their_key(self):
        tools = [{"type": "function", "function": {"name": name}} for name in ("zebra", "aardvark")]
        with self.start() as server:
            server.script(THOUGHT + "Yes")
            server.post(CHAT, chat("Hi", max_tokens=99, reasoning_effort="high", tools=tools), A)
            for key, recalls in (B, False), (A, True):
                server.post(CHAT, chat("Hi", "Yes", "More", tools=tools[::-1]), key)
                prompt = server.jobs()[-1]["prompt"]
                self.assertEqual("Whispering" in prompt, recalls)
                self.assertEqual(prompt.index("zebra") < prompt.index("aardvark"), recalls)

    def test_responses_and_records_are_their_key_s_alone(self):
        with self.start() as server:
            ask = {"input": SECRET, "max_output_tokens": 4, "strata_conversation": "chat"}
            made = server.post(RESPONSES, ask, A).json
            path = f"{RESPONSES}/{made['id']}"
            self.assertEqual(server.get("/api/requests", B).json["requests"], [])
            self.assertEqual(server.get(path, B).status, 404)
            self.assertEqual(server.request("DELETE", path, None, B).status, 404)
            server.request("DELETE", "/v1/conversations/chat", None, B)
            server.post("/metrics/reset", {}, B)
            self.assertEqual(len(server.get("/api/requests", A).json["requests"]), 1)
            reference = {"type": "item_reference", "id": made["output"][0]["id"]}
            for use in (
                {"previous_response_id": made["id"]},
                {"input": [{"role": "user", "content": "Hi"}, reference]},
            ):
                statuses = [server.post(RESPONSES, ask | use, key).status for key in (B, A)]
                self.assertEqual(statuses, [400, 200])

    def test_the_experts_that_a_key_used_are_not_shown_to_another(self):
        with self.start() as server:
            server.post(CHAT, chat(SECRET), A)
            self.assertNotIn("expert_map", server.get("/v1/telemetry?experts=1", B).json["engines"][0])

    def test_session_files_are_their_key_s_alone(self):
        def slot(action, key):
            return server.post(f"/slots/0?action={action}", {"filename": "mine"}, key).status

        with self.start() as server:
            server.post(CHAT, chat(SECRET, cache_salt="s"), A)
            self.assertEqual(slot("save", B), 409)
            server.post(CHAT, chat("Hi"), B)
            self.assertEqual([slot("save", A), slot("save", B), slot("restore", B)], [200, 409, 404])
        with self.start() as server:
            self.assertEqual(slot("restore", A), 200)
            self.assertEqual(self.reused(server, chat(SECRET), A), 0)
            self.assertGreater(self.reused(server, chat(SECRET, cache_salt="s"), A), 20)

    def test_a_save_replaces_only_a_session(self):
        with self.start() as server:
            server.post(CHAT, chat("Hi"), A)
            for name, contents in ("notes.txt", b"Buy milk"), ("model.gguf", b"GGUF\3\0\0\0" + bytes(99)):
                (self.folder / name).write_bytes(contents)
                self.assertEqual(server.post("/slots/0?action=save", {"filename": name}, A).status, 409)
                self.assertEqual((self.folder / name).read_bytes(), contents)
            for _ in range(2):
                self.assertEqual(server.post("/slots/0?action=save", {"filename": "own"}, A).status, 200)


class Traces(Case):
    def start(self, *options):
        return Server(*options, folder=self.folder, environment={"TMPDIR": str(self.folder)})

    def keeping(self, *options):
        return self.start("--conversation-folder", self.folder / "kept", *options)

    def tell_secret(self, server, **fields):
        """Returns the response."""
        tokens = server.post("/tokenize", {"content": SECRET}).json["tokens"][3:-3]
        self.traces = struct.pack(f"<{len(tokens)}i", *tokens), b"48151623", b"Whispering"
        server.script(THOUGHT + "Noted")
        return server.post(RESPONSES, {"input": SECRET} | fields).json

    def on_disk(self, server=None):
        """Whether a file holds the secret or the reply: one with a name, or one that a server has open."""
        paths = [
            *self.folder.rglob("*"),
            *(Path(f"/proc/{server.process.pid}/fd").iterdir() if server else []),
        ]
        return any(trace in path.read_bytes() for path in paths if path.is_file() for trace in self.traces)

    def is_cached(self, server):
        probe = {"input": SECRET, "max_output_tokens": 1, "store": False, "strata_checkpoint": False}
        return self.reused(server, probe, path=RESPONSES) > 0

    def test_by_default_the_disk_is_used_but_nothing_stays_after_a_stop_or_a_crash(self):
        for end in Server.stop, Server.close:
            with self.subTest(end.__name__), self.start() as server:
                self.tell_secret(server)
                server.post("/unload")
                self.assertTrue(self.on_disk(server))
                self.assertTrue(self.is_cached(server))
                end(server)
                self.assertEqual([path for path in self.folder.rglob("*") if not path.is_dir()], [])

    def test_a_named_folder_is_logged_and_keeps_all_but_store_false(self):
        for store in False, True:
            with self.keeping() as server:
                self.assertIn(str(self.folder / "kept"), server.log)
                self.tell_secret(server, store=store)
                server.script(THOUGHT + "Noted")
                server.post(
                    CHAT, chat(SECRET, "Noted", "Again", max_tokens=99, reasoning_effort="high", store=store)
                )
                server.post("/unload")
                self.assertTrue(self.is_cached(server))
                self.assertEqual(server.stop(), 0)
            self.assertEqual(self.on_disk(), store)

    def test_a_deletion_deletes_from_the_device_from_ram_and_from_disk(self):
        moves = [], [(CHAT, chat("Other"))], [(CHAT, chat("Other")), ("/unload", {})]
        for start in self.start, self.keeping:
            with start() as server:
                for move in moves:
                    for route in "responses", "conversations":
                        with self.subTest(start=start.__name__, moves=len(move), route=route):
                            made = self.tell_secret(server, strata_conversation="chat")
                            for path, body in move:
                                server.post(path, body)
                            name = made["id"] if route == "responses" else "chat"
                            self.assertEqual(server.request("DELETE", f"/v1/{route}/{name}").status, 200)
                            self.assertEqual(server.get(f"{RESPONSES}/{made['id']}").status, 404)
                            self.assertFalse(self.is_cached(server))
                            server.post("/unload")
                            self.assertFalse(self.on_disk(server))

    def test_a_deletion_reaches_later_turns_and_earlier_runs(self):
        with self.keeping() as server:
            made = self.tell_secret(server)
            later = {"input": "More", "instructions": "Be brief.", "max_output_tokens": 1}
            server.post(RESPONSES, later | {"previous_response_id": made["id"]})
            self.assertEqual(server.stop(), 0)
        self.assertTrue(self.on_disk())
        with self.keeping("--lazy") as server:
            statuses = [server.request("DELETE", f"{RESPONSES}/{made['id']}").status for _ in range(2)]
            self.assertEqual(statuses, [200, 404])
            self.assertFalse(self.on_disk(server))

    def test_a_deletion_reaches_each_way_to_continue_a_response(self):
        first, more = {"role": "user", "content": SECRET}, {"role": "user", "content": "More"}

        def by_id(made):
            return {"input": [more], "previous_response_id": made["id"]}

        def resent(made):
            return {"input": [first, *made["output"], more]}

        def referred_to(made):
            return {"input": [first, *({"id": item["id"]} for item in made["output"]), more]}

        with self.keeping() as server:
            for go_on in by_id, resent, referred_to:
                for route in "responses", "conversations":
                    with self.subTest(go_on.__name__, route=route):
                        made = self.tell_secret(server, strata_conversation="chat")
                        second = server.post(RESPONSES, go_on(made) | {"max_output_tokens": 4}).json
                        server.post(RESPONSES, by_id(second) | {"max_output_tokens": 4})
                        server.post("/unload")
                        self.assertTrue(self.on_disk())
                        name = made["id"] if route == "responses" else "chat"
                        server.request("DELETE", f"/v1/{route}/{name}")
                        self.assertFalse(self.on_disk(server))
        for route in "responses", "conversations":
            with self.keeping() as server:
                made = self.tell_secret(server, strata_conversation="chat")
                self.assertEqual(server.stop(), 0)
            with self.subTest(route), self.keeping() as server:  # It no longer has the response.
                second = server.post(RESPONSES, resent(made) | {"max_output_tokens": 4}).json
                server.post("/unload")
                server.request("DELETE", "/v1/conversations/other")
                self.assertTrue(self.on_disk())
                server.request("DELETE", f"/v1/{route}/{made['id'] if route == 'responses' else 'chat'}")
                self.assertFalse(self.on_disk(server))
                if route == "conversations":
                    self.assertEqual(server.get(f"{RESPONSES}/{second['id']}").status, 404)

    def test_a_conversation_that_is_deleted_while_it_runs_is_not_kept(self):
        with self.start() as server:
            server.script("word " * 400, pace=0.01)
            running = server.send("POST", RESPONSES, {"input": SECRET, "strata_conversation": "chat"})
            server.wait_for_queue(running=1, waiting=0)
            server.request("DELETE", "/v1/conversations/chat")
            running.close()
            server.wait_for_queue(running=0, waiting=0)
            self.assertFalse(self.is_cached(server))

    def test_a_response_that_finishes_after_its_deletion_is_not_stored_and_the_next_one_is(self):
        body = {"input": SECRET, "strata_conversation": "chat"}
        with self.start() as server, ThreadPoolExecutor(1) as pool:
            server.script("word " * 200, pace=0.01)
            running = pool.submit(server.post, RESPONSES, body)
            server.wait_for_queue(running=1, waiting=0)
            server.request("DELETE", "/v1/conversations/chat")
            self.assertEqual(server.get(f"{RESPONSES}/{running.result().json['id']}").status, 404)
            self.assertFalse(self.is_cached(server))
            later = server.post(RESPONSES, body | {"max_output_tokens": 1}).json
            self.assertEqual(server.get(f"{RESPONSES}/{later['id']}").status, 200)

    def test_what_an_earlier_default_left_is_reported_and_not_touched(self):
        old = self.folder / "cache/strata/conversations/strata-0123456789abcdef.session"
        old.parent.mkdir(parents=True)
        old.write_bytes(b"even a damaged one")
        with self.start("--conversation-disk", "1M") as server:
            server.post(CHAT, chat("Hi"))
            server.post("/unload")
            self.assertIn(str(old.parent), server.log)
        self.assertEqual(list(old.parent.iterdir()), [old])

    def test_a_cache_folder_that_cannot_be_written_stops_nothing(self):
        (self.folder / "file").touch()
        for cache, temporary, uses_disk in (
            ("/proc", self.folder, True),
            (self.folder / "file", "/proc", False),
        ):
            variables = {"XDG_CACHE_HOME": str(cache), "TMPDIR": str(temporary)}
            with self.subTest(cache), Server(environment=variables) as server:
                self.tell_secret(server)
                server.post("/unload")
                self.assertEqual(self.is_cached(server), uses_disk)
                self.assertEqual("RAM only" in server.log, not uses_disk)


if __name__ == "__main__":
    harness.main()
