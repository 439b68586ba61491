"""LangChain and the ollama package do their jobs, with nothing scripted: real_clients.py SCRIPTED_SERVER."""

import json
import math
import os
import unittest
from pathlib import Path

import harness
import ollama
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_ollama import OllamaEmbeddings
from langchain_openai import OpenAIEmbeddings

DATA = harness.ROOT / "tests/data"
INPUTS = json.loads((DATA / "embeddings/expected.json").read_text())["inputs"]
GRANITE = json.loads((DATA / "trained/granite.json").read_text())["model"]


class LangChain(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(harness.Server(model=DATA / "embeddings/embedder.gguf"))

    def check(self, embeddings):
        texts = [case["text"] for case in INPUTS]
        for vector, case in zip(embeddings.embed_documents(texts), INPUTS, strict=True):
            wanted = [value / math.hypot(*case["last"]) for value in case["last"]]
            self.assertLess(max(abs(a - b) for a, b in zip(vector, wanted, strict=True)), 2e-3)
        store = InMemoryVectorStore.from_texts(texts, embeddings)
        for text in texts:
            self.assertEqual(store.similarity_search(text, k=1)[0].page_content, text)

    def test_ollama_embeddings(self):
        self.check(OllamaEmbeddings(model="embedder", base_url=self.server.url, validate_model_on_init=True))

    def test_openai_embeddings(self):
        # With the length check on, LangChain would send the token ids of OpenAI's vocabulary instead of text.
        url = self.server.url + "/v1"
        self.check(
            OpenAIEmbeddings(model="embedder", base_url=url, api_key="none", check_embedding_ctx_length=False)
        )


def get_weather(city: str) -> str:
    """Get the current weather in a city.

    Args:
        city: The name of the city
    """
    return f"17 degrees in {city}"


class Granite(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        harness.DEADLINE = 1200  # It may have to download the model.
        # The harness gives each server an empty cache.
        caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        models = {"HF_HOME": os.environ.get("HF_HOME", str(caches / "huggingface"))}
        server = harness.Server("--max-context", 1024, model="hf:" + GRANITE, environment=models)
        cls.client = cls.enterClassContext(ollama.Client(cls.enterClassContext(server).url))
        cls.how = {
            "model": cls.client.list().models[0].model,
            "options": {"temperature": 0, "num_predict": 60},
        }

    def test_it_chats(self):
        messages = [{"role": "user", "content": "What is the capital of France? Be brief."}]
        chunks = self.client.chat(messages=messages, stream=True, **self.how)
        self.assertIn("Paris", "".join(chunk.message.content for chunk in chunks))

    def test_it_remembers_through_context(self):
        first = self.client.generate(prompt="My name is Ada. Just say hello.", **self.how)
        second = self.client.generate(prompt="What is my name?", context=first.context, **self.how)
        self.assertIn("Ada", second.response)

    def test_it_calls_a_tool_and_reads_the_result(self):
        messages = [{"role": "user", "content": "What is the weather in Paris?"}]
        first = self.client.chat(messages=messages, tools=[get_weather], **self.how).message
        [call] = first.tool_calls
        self.assertEqual((call.function.name, call.function.arguments), ("get_weather", {"city": "Paris"}))
        result = {
            "role": "tool",
            "tool_name": "get_weather",
            "content": get_weather(**call.function.arguments),
        }
        second = self.client.chat(messages=[*messages, first, result], tools=[get_weather], **self.how)
        self.assertIn("17", second.message.content)


if __name__ == "__main__":
    harness.main()
