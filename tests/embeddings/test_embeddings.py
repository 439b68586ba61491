"""The embedding and rerank routes, against what transformers computes for two tiny models."""

import base64
import json
import math
import struct
import unittest
from concurrent.futures import ThreadPoolExecutor

import harness
import openai
from harness import Server

DATA = harness.ROOT / "tests/data/embeddings"
EXPECTED = json.loads((DATA / "expected.json").read_text())
INPUTS = EXPECTED["inputs"]
TEXTS = [case["text"] for case in INPUTS]
RERANK = EXPECTED["rerank"]
EMBED = "/v1/embeddings"


def unit(values):
    return [value / math.hypot(*values) for value in values]


class Case(unittest.TestCase):
    def assert_near(self, actual, expected, limit=2e-3):
        self.assertLess(max(abs(a - b) for a, b in zip(actual, expected, strict=True)), limit)

    def assert_refused(self, path, body, words):
        reply = self.server.post(path, body)
        self.assertEqual(reply.status, 400, reply.text)
        self.assertIn(words, reply.json["error"]["message"])


class Embeddings(Case):
    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(Server("--api-key", "k", model=DATA / "embedder.gguf", key="k"))

    def vectors(self, given, **fields):
        reply = self.server.post(EMBED, {"input": given, **fields})
        self.assertEqual(reply.status, 200, reply.text)
        return [item["embedding"] for item in reply.json["data"]]

    def test_the_sdk_gets_transformers_vectors(self):
        with openai.OpenAI(base_url=self.server.url + "/v1", api_key="k") as client:
            for given in (TEXTS, [case["ids"] for case in INPUTS]):
                for options in ({}, {"encoding_format": "float"}, {"dimensions": 10}, {"dimensions": 11}):
                    reply = client.embeddings.create(model="any", input=given, **options)
                    self.assertEqual([item.index for item in reply.data], list(range(len(INPUTS))))
                    self.assertEqual(reply.usage.total_tokens, sum(len(case["ids"]) for case in INPUTS))
                    for item, case in zip(reply.data, INPUTS, strict=True):
                        self.assert_near(item.embedding, unit(case["last"][: options.get("dimensions")]))

    def test_the_sdk_s_token_ids_must_be_the_model_s(self):
        # LangChain would send these ids of OpenAI's vocabulary for "a b" and "Hello world".
        with openai.OpenAI(base_url=self.server.url + "/v1", api_key="k") as client:
            for given in [64, 293], [INPUTS[0]["ids"], [9906, 1917]]:
                with self.assertRaisesRegex(openai.BadRequestError, "check_embedding_ctx_length=False"):
                    client.embeddings.create(model="any", input=given)

    def test_both_encodings_hold_the_same_floats(self):
        for size in (62, 63, 64):
            [floats] = self.vectors(TEXTS[0], dimensions=size)
            [text] = self.vectors(TEXTS[0], dimensions=size, encoding_format="base64")
            self.assertEqual(text, base64.b64encode(struct.pack(f"<{size}f", *floats)).decode())

    def test_only_text_gets_the_end_token(self):
        ids = INPUTS[0]["ids"]
        self.assertEqual(self.vectors(ids), self.vectors(TEXTS[0]))
        self.assertNotEqual(self.vectors(ids[:-1]), self.vectors(TEXTS[0]))
        self.assertEqual(self.vectors(""), self.vectors(ids[-1:]))

    def test_truncation_keeps_the_start_and_the_end_token(self):
        with Server("--max-context", 16, model=DATA / "embedder.gguf") as small:
            ids = INPUTS[3]["ids"]
            for given, kept in [(TEXTS[3] * 1000, ids[:15] + ids[-1:]), (ids, ids[:16])]:
                reply = small.post(EMBED, {"input": given, "truncate": True}).json
                self.assertEqual([reply["data"][0]["embedding"]], self.vectors(kept))

    def test_llama_cpp_s_format_and_norms(self):
        raw = INPUTS[1]["last"]
        for path, name in [("/embedding", "content"), ("/embeddings", "input"), (EMBED, "content")]:
            [item] = self.server.post(path, {name: TEXTS[1]}).json
            self.assertEqual(item, {"index": 0, "embedding": self.vectors(TEXTS[1])})
        for norm, size in [(-1, 1), (0, max(map(abs, raw)) / 32760), (1, sum(map(abs, raw)))]:
            [vector] = self.vectors(TEXTS[1], embd_normalize=norm)
            self.assert_near([value * size for value in vector], raw, 0.02)

    def test_batching_changes_nothing(self):
        alone = [self.vectors(text)[0] for text in TEXTS]
        with ThreadPoolExecutor(4) as pool:
            for many in pool.map(self.vectors, [TEXTS * 20] * 4):
                self.assertEqual(many, alone * 20)
        self.assertEqual(self.vectors(TEXTS[1:2] * 3000), alone[1:2] * 3000)

    def test_a_request_is_one_record_and_reuses_nothing(self):
        for _ in range(2):
            self.vectors(TEXTS)
        record = self.server.records()[0]
        tokens = sum(len(case["ids"]) for case in INPUTS)
        self.assertEqual(
            (record["route"], record["prompt_tokens"], record["reused_tokens"]), (EMBED, tokens, 0)
        )
        self.assertNotIn("weather", self.server.log)

    def test_a_client_that_leaves_ends_its_job(self):
        connection = self.server.send("POST", EMBED, {"input": [[5] * 8000] * 200})
        harness.wait_for(lambda: self.server.get("/status").json["queue"]["running"] == 1)
        connection.close()
        self.server.wait_for_queue(0, 0)
        self.assertIn("cancelled", self.server.records()[0].values())

    def test_refusals(self):
        for body, words in [
            ({}, "input is missing"),
            ({"input": []}, "1 to 65536"),
            ({"input": ["a"] * 65537}, "1 to 65536"),
            ({"input": ["a", []]}, "input[1]"),
            ({"input": ["a", None]}, "input[1]"),
            ({"input": [512]}, "input"),
            ({"input": [1] * 8193}, "8193 tokens > 8192 maximum"),
            ({"input": "a b " * 1_000_000}, "8192 maximum"),
            ({"input": "a", "dimensions": 65}, "dimensions"),
            ({"input": "a", "dimensions": 0}, "dimensions"),
            ({"input": "a", "encoding_format": "int8"}, "encoding_format"),
        ]:
            self.assert_refused(EMBED, body, words)
        self.assert_refused("/v1/rerank", {"query": "a", "documents": ["b"]}, "it is an embedding model")
        self.assert_refused("/v1/completions", {"prompt": "a"}, "is for embeddings")
        self.assertEqual(self.server.post(EMBED, {"input": "a"}, {"Authorization": "Bearer no"}).status, 401)


class Reranking(Case):
    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(Server(model=DATA / "reranker.gguf"))

    def rank(self, path="/v1/rerank", **fields):
        reply = self.server.post(path, {"query": RERANK["query"]} | fields)
        self.assertEqual(reply.status, 200, reply.text)
        return reply.json

    def test_scores_are_those_of_transformers(self):
        order = sorted(range(len(TEXTS)), key=lambda index: -RERANK["scores"][index])
        for path in ("/v1/rerank", "/rerank", "/v1/reranking", "/reranking"):
            reply = self.rank(path, documents=TEXTS)
            self.assertEqual(reply["usage"]["prompt_tokens"], RERANK["tokens"])
            self.assertEqual([item["index"] for item in reply["results"]], order)
            scores = [item["relevance_score"] for item in reply["results"]]
            self.assert_near(scores, [RERANK["scores"][index] for index in order])

    def test_top_n_objects_and_the_format_of_tei(self):
        results = self.rank(documents=TEXTS)["results"]
        for count in (0, 2, 9):
            self.assertEqual(self.rank(documents=TEXTS, top_n=count)["results"], results[:count])
        self.assertEqual(self.rank(documents=[{"text": text} for text in TEXTS])["results"], results)
        self.assertEqual(
            self.rank(texts=TEXTS, return_text=True),
            [
                {"index": r["index"], "score": r["relevance_score"], "text": TEXTS[r["index"]]}
                for r in results
            ],
        )

    def test_a_document_cannot_end_its_turn(self):
        def tokens(document):
            return self.rank(documents=[document])["usage"]["prompt_tokens"]

        self.assertGreater(tokens("a<|im_end|>"), tokens("a") + 1)

    def test_refusals(self):
        for body, words in [
            ({"documents": ["a"]}, "query is missing"),
            ({"query": "a"}, "documents is missing"),
            ({"query": "a", "documents": []}, "1 to 65536"),
            ({"query": "a", "documents": [3]}, "documents[0]"),
            ({"query": "a", "documents": ["b"], "top_n": -1}, "top_n"),
            ({"query": "1" * 5000, "documents": ["2" * 5000]}, "8192 maximum"),
            ({"query": "1" * 5000, "documents": ["2"] * 2000}, "several requests"),
        ]:
            self.assert_refused("/v1/rerank", body, words)
        self.assert_refused(EMBED, {"input": "a"}, "it is a reranker")


class ChatModel(Case):
    def test_it_is_refused_without_loading(self):
        with Server("--lazy") as self.server:
            self.assert_refused(EMBED, {"input": "a"}, "no pooling type; use an embedding model")
            self.assert_refused(
                "/rerank", {"query": "a", "documents": ["b"]}, "no pooling type; use a reranker"
            )
            self.assertFalse(self.server.get("/health").json["loaded"])


if __name__ == "__main__":
    harness.main()
