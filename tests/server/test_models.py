"""One server with several models. Usage: test_models.py PROGRAM"""

import json
import random
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

import alternation
import harness
from harness import CHAT, MODELS, Server, chat

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from gguf_file import read_gguf, uint32_value, write_gguf

FIRST, SECOND = "qwen4exp", "qwen35moe"
BOTH = "--models", MODELS / f"{SECOND}.gguf", "--max-context", 512


def states(server):
    return {model["id"]: model["status"]["value"] for model in server.get("/v1/models").json["data"]}


def loaded(server):
    return {name for name, state in states(server).items() if state == "loaded"}


def write_embedding_model(path):
    """Copies the tiny Qwen3 with a pooling type."""
    keys, tensors = read_gguf(MODELS / "qwen3.gguf")
    write_gguf(path, keys | {"qwen3.pooling_type": uint32_value(3)}, tensors)


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="strata tést ")))

    def put(self, source, name):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(MODELS / source, self.folder / name)


class Listing(Case):
    def test_a_folder_is_listed_without_loading_and_a_request_loads_what_it_names(self):
        write_embedding_model(self.folder / "a-embedder.gguf")
        self.put("qwen3.gguf", "chat.gguf")
        self.put("qwen35.gguf", "publisher/other/chat.gguf")
        self.put("qwen3.gguf", ".hidden/secret.gguf")
        self.put("mtp-qwen4exp.gguf", "mtp-qwen4exp.gguf")
        for shard in MODELS.glob("qwen4exp-mixed-*.gguf"):
            self.put(shard.name, f"shards/{shard.name}")
        (self.folder / "broken.gguf").write_bytes(b"GGUF, but no more")
        with Server("--models-dir", self.folder, "--max-context", 512, model=None) as server:
            names = ["chat", "a-embedder", "other/chat", "qwen4exp-mixed"]
            self.assertEqual(list(states(server).items()), [(name, "unloaded") for name in names])
            self.assertIn("broken.gguf is left out", server.log)
            entry = server.get("/v1/models/qwen4exp-mixed").json
            self.assertEqual(
                entry["meta"]["size"], sum(f.stat().st_size for f in self.folder.glob("shards/*"))
            )
            self.assertEqual(server.get("/v1/models/a-embedder").json["use"], "embedding")

            for name in "other/chat", "Other/Chat:latest":
                self.assertEqual(server.post(CHAT, chat("Hi", model=name)).json["model"], "other/chat")
            self.assertEqual(loaded(server), {"other/chat"})
            self.assertEqual(server.get("/status").json["model"], "other/chat")
            self.assertEqual(server.records()[0]["model"], "other/chat")
            self.assertEqual(server.get("/props?model=other/chat").json["model_alias"], "other/chat")

            for name in "gpt-4", str(MODELS / "llama.gguf"), ".hidden/secret", "hf:owner/repo":
                self.assertEqual(server.post(CHAT, chat("Hi", model=name)).json["model"], "chat")
                self.assertEqual(server.post("/load", {"model": name}).status, 404)
            self.assertEqual(loaded(server), {"chat", "other/chat"})
            server.post("/unload", {"model": "chat"})
            self.assertEqual(loaded(server), {"other/chat"})
            server.post("/unload", {})
            self.assertEqual(loaded(server), set())

    def test_a_config_lists_models_and_one_that_vanishes_harms_no_other(self):
        self.put("qwen3.gguf", "one.gguf")
        self.put("qwen35.gguf", "two.gguf")
        (self.folder / "config.json").write_text(json.dumps({"models": ["one.gguf", "two.gguf"]}))
        with Server("--config", self.folder / "config.json", model=None) as server:
            self.assertEqual(list(states(server)), ["one", "two"])
            (self.folder / "two.gguf").unlink()
            self.assertEqual(server.post(CHAT, chat("Hi", model="two")).status, 503)
            self.assertEqual(server.post(CHAT, chat("Hi", model="one")).status, 200)
            self.assertEqual(server.get("/health").status, 200)

    def test_an_empty_or_missing_folder_is_refused(self):
        for folder, cause in (self.folder, "holds no GGUF"), (self.folder / "none", "cannot read the folder"):
            with self.assertRaisesRegex(AssertionError, cause):
                Server("--models-dir", folder, model=None)

    def test_an_unknown_name_means_a_model_that_can_do_what_is_asked(self):
        data = harness.ROOT / "tests/data/embeddings"
        others = f"{data / 'reranker.gguf'},{data / 'embedder.gguf'},{MODELS / SECOND}.gguf"
        with Server("--models", others, "--max-context", 512, model=None) as server:
            for path, body, name in [
                ("/v1/embeddings", {"input": "a"}, "embedder"),
                ("/embedding", {"content": "a"}, "embedder"),
                ("/api/embed", {"input": "a"}, "embedder"),
                ("/v1/rerank", {"query": "a", "documents": ["b"]}, "reranker"),
                ("/reranking", {"query": "a", "documents": ["b"]}, "reranker"),
                (CHAT, chat("a"), SECOND),
                ("/completion", {"prompt": "a", "n_predict": 1}, SECOND),
            ]:
                for given in {"model": "text-embedding-3-small"}, {}:
                    reply = server.post(path, body | given)
                    self.assertEqual(reply.status, 200, path)
                    if name != SECOND and path != "/embedding":  # llama.cpp's form has no name.
                        self.assertEqual(reply.json["model"], name, path)
                    self.assertEqual(server.records()[0]["model"], name, path)
            refused = server.post("/v1/embeddings", {"model": SECOND, "input": "a"})
            self.assertEqual(refused.status, 400)
            self.assertIn("use an embedding model", refused.text)

    def test_only_the_bodys_own_model_field_chooses(self):
        draw = random.Random(1)
        decoys = ["\\", '"', "{", "}", "[", "]", ",", ":", "model", f'"model":"{SECOND}"', "é", "\ud83d"]

        def noise(depth):
            text = "".join(draw.choices(decoys, k=draw.randrange(4)))
            if depth == 0:
                return draw.choice([text, "model", FIRST, SECOND, 1, None])
            return draw.choice(
                [noise(0), [noise(depth - 1), noise(0)], {"model": noise(0), text: noise(depth - 1)}]
            )

        with Server(*BOTH, "--lazy") as server:
            for _ in range(200):
                name = draw.choice([FIRST, SECOND])
                fields = [
                    *chat("Hi", model=name, max_tokens=1).items(),
                    *((f"x{i}", noise(2)) for i in range(4)),
                ]
                draw.shuffle(fields)
                body = json.dumps(dict(fields), indent=draw.choice([None, 1])).encode()
                self.assertEqual(server.post(CHAT, body).json["model"], name, body)
                self.assertEqual(server.post(CHAT, body[: draw.randrange(len(body))]).status, 400)


class Room(Case):
    def test_running_requests_finish_before_their_model_is_unloaded(self):
        with Server(*BOTH, "--models-max", 1) as server:
            server.script("The whole reply", pause_at=1)
            running = server.send("POST", CHAT, chat("Hi", model=FIRST, max_tokens=50))
            server.wait_for_pause()
            other = server.send("POST", CHAT, chat("Hi", model=SECOND))
            server.wait_for_queue(running=1, waiting=1)
            self.assertEqual(states(server), {FIRST: "loaded", SECOND: "loading"})
            server.resume()
            self.assertEqual(server.receive(running).content, "The whole reply")
            self.assertEqual(server.receive(other).json["model"], SECOND)
            self.assertEqual(loaded(server), {SECOND})

    def test_a_stop_ends_a_wait_for_room(self):
        with Server(*BOTH, "--models-max", 1, "--shutdown-grace", 0) as server:
            server.script("A long reply. " * 50, pace=0.2)
            running = server.send("POST", CHAT, chat("Hi", model=FIRST, max_tokens=400))
            server.wait_for_queue(running=1, waiting=0)
            other = server.send("POST", CHAT, chat("Hi", model=SECOND))
            server.wait_for_queue(running=1, waiting=1)
            self.assertEqual(server.stop(), 0)
            self.assertEqual([server.receive(one).status for one in (running, other)], [503, 503])

    def test_the_plan_decides_and_an_embedding_model_stays(self):
        write_embedding_model(self.folder / "embedder.gguf")
        for name in "one", "two":
            self.put("qwen35moe.gguf", f"{name}.gguf")
        options = "--models-dir", self.folder, "--max-context", 131072, "--batch", 1
        for limit, stay in ("2G", {"embedder", "one", "two"}), ("500M", {"embedder", "two"}):
            with Server(*options, "--ram-limit", limit, model=None) as server:
                for name in "embedder", "one", "two":
                    self.assertEqual(server.post("/load", {"model": name}).status, 200, server.log)
                self.assertEqual(loaded(server), stay, server.log)

    def test_clients_alternate_and_disconnect(self):
        answers = alternation.answers_alone()
        with alternation.start() as server:
            self.assertEqual(len(alternation.alternate(server, answers, seed=0, visits=6)), 4)
            self.assertGreater(server.log.count("to make room"), 2)
            self.assertEqual(server.stop(), 0)


class Stored(Case):
    def test_a_response_is_found_and_deleted_whichever_model_made_it_but_only_by_its_key(self):
        with Server(*BOTH, "--api-key", "mine,theirs", key="mine") as server:
            for name in FIRST, SECOND:
                ask = {"model": name, "input": "Hi", "max_output_tokens": 4}
                made = server.post("/v1/responses", ask).json
                path = f"/v1/responses/{made['id']}"
                for method in "GET", "DELETE":
                    refusal = server.request(method, path, headers={"Authorization": "Bearer theirs"})
                    self.assertEqual(refusal.status, 404)
                self.assertEqual(server.get(path).json["model"], name)
                more = server.post("/v1/responses", ask | {"previous_response_id": made["id"]})
                self.assertEqual(more.status, 200)
                self.assertEqual([server.request("DELETE", path).status for _ in range(2)], [200, 404])
                self.assertEqual(server.get(path).status, 404)

    def test_a_conversation_returns_with_its_model_and_serves_no_other_model_or_key(self):
        self.put("qwen35moe.gguf", "one.gguf")
        twin = bytearray((MODELS / "qwen35moe.gguf").read_bytes())
        twin[-64] ^= 1
        (self.folder / "twin.gguf").write_bytes(twin)
        options = "--models-dir", self.folder, "--models-max", 1, "--api-key", "mine,theirs"
        with Server(*options, model=None, key="mine") as server:

            def reused(name):
                server.post(
                    CHAT, chat("Some words. " * 20, "Yes", "More", model=name, strata_conversation="c")
                )
                return server.records()[0]["reused_tokens"]

            self.assertEqual([reused("one"), reused("twin")], [0, 0])
            self.assertGreater(reused("one"), 0)
            server.key = "theirs"
            self.assertEqual(reused("one"), 0)
            server.key = "mine"
            self.assertEqual(server.request("DELETE", "/v1/conversations/c").status, 200)
            self.assertEqual([reused("one"), reused("twin")], [0, 0])

    def test_a_deletion_reaches_the_files_of_a_model_that_this_run_has_not_used(self):
        def stored():
            notes = sum(len(path.read_bytes().splitlines()[1:]) for path in self.folder.glob("*.notes"))
            return len(list(self.folder.glob("*.session"))), notes

        options = *BOTH, "--lazy", "--conversation-folder", self.folder
        with Server(*options) as server:
            server.script("A reply")
            server.post(CHAT, chat("Some words. " * 20, model=SECOND, max_tokens=20, strata_conversation="c"))
            self.assertEqual(server.stop(), 0)
        self.assertTrue(all(stored()), stored())
        with Server(*options) as server:
            self.assertEqual(server.request("DELETE", "/v1/conversations/c").status, 200)
            self.assertEqual(stored(), (0, 0))

    def test_settings_apply_to_models_that_are_used_later(self):
        with Server(*BOTH) as server:
            server.post("/settings", {"top_k": 7})
            for name in FIRST, SECOND:
                server.post(CHAT, chat("Hi", model=name))
            self.assertEqual([job["top_k"] for job in server.jobs()], [7, 7])


if __name__ == "__main__":
    harness.main()
