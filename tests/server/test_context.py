"""The default context, which the memory plan decides."""

import struct
import tempfile
import unittest
from pathlib import Path

import harness
from harness import MODELS, Server


def trained_on(length):
    return b"context_length" + struct.pack("<II", 4, length)


class DefaultContext(unittest.TestCase):
    def setUp(self):
        self.model = Path(self.enterContext(tempfile.TemporaryDirectory())) / "long.gguf"
        tiny = (MODELS / "llama.gguf").read_bytes()
        self.model.write_bytes(tiny.replace(trained_on(32768), trained_on(40960)))

    def advertised(self, server):
        entry = server.get("/v1/models").json["data"][0]
        return {
            entry["max_model_len"],
            entry["meta"]["n_ctx"],
            server.get("/props").json["default_generation_settings"]["n_ctx"],
            server.get("/health").json["max_context"],
            server.get("/status").json["context"],
            server.post("/api/show", {}).json["model_info"]["llama.context_length"],
            *(model["context_length"] for model in server.get("/api/ps").json["models"]),
        }

    def test_every_route_advertises_the_engine_s_context(self):
        for flags, context in [((), 40960), (("--max-context", 1000), 1000)]:
            with Server(*flags, model=self.model) as server:
                self.assertIn(f"context {context}", server.log)
                self.assertEqual(self.advertised(server), {context})

    def test_a_long_first_prompt_is_judged_after_the_load(self):
        with Server("--lazy", model=self.model) as server:
            self.assertEqual(self.advertised(server), {32768})
            reply = server.post("/v1/completions", {"prompt": [1] * 41000})
            self.assertIn("41000 tokens > 40959 maximum", reply.text)
            self.assertEqual(self.advertised(server), {40960})


if __name__ == "__main__":
    harness.main()
