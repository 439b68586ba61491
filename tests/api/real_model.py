"""Granite answers for real, with nothing scripted: real_model.py SCRIPTED_SERVER."""

import json
import os
import unittest
from pathlib import Path

import harness
import jsonschema
from dialects import Chat, Messages, Result, schema_of

GOLDEN = json.loads((harness.ROOT / "tests/data/trained/granite.json").read_text())
GREEDY = {"temperature": 0}


class Granite(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        harness.DEADLINE = 1200  # It may have to download the model.
        # The harness gives each server an empty cache.
        caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        models = {"HF_HOME": os.environ.get("HF_HOME", str(caches / "huggingface"))}
        server = harness.Server("--max-context", 1024, model="hf:" + GOLDEN["model"], environment=models)
        cls.server = cls.enterClassContext(server)

    def test_it_calls_a_tool_and_reads_the_result(self):
        api, tools = Messages(self.server, streams=True), {"get_weather": schema_of(city="string")}
        turns = [("user", "What is the weather in Paris?")]
        first = api.ask(turns, tools=tools, limit=60, extra=GREEDY)
        self.assertEqual(
            [(call.name, call.values) for call in first.calls], [("get_weather", {"city": "Paris"})]
        )
        second = api.ask(
            [*turns, first, Result(first.calls[0], "17 degrees")], tools=tools, limit=30, extra=GREEDY
        )
        self.assertIn("17", second.text)
        self.assertGreaterEqual(second.reused, first.prompt_tokens + first.new_tokens - 1)

    def test_it_fills_in_a_schema(self):
        schema = schema_of(capital="string")
        turns = [("system", "Be brief."), ("user", "What is the capital of France?")]
        answer = json.loads(
            Chat(self.server, streams=False).ask(turns, schema=schema, limit=30, extra=GREEDY).text
        )
        jsonschema.validate(answer, schema)
        self.assertEqual(answer["capital"], "Paris")


if __name__ == "__main__":
    harness.main()
