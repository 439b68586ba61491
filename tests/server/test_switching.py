"""Other engines' configs and command lines start the server. Usage: test_switching.py PROGRAM"""

import shutil
import tempfile
import unittest
from pathlib import Path

import harness
from harness import MODELS, ROOT, Server

QUESTION = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class TheirConfig(unittest.TestCase):
    def test_it_starts_the_server_with_the_same_meaning_and_the_install_is_left_alone(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="strata tést ")))
        config = Path(shutil.copy(ROOT / "tests/data/configs/strata-q2_0.json", folder))
        self.assertTrue(config.read_bytes().startswith(b"\xef\xbb\xbf{\r\n"))
        for name, data in {
            "Strata-data/models/modèle Q2_0.gguf": (MODELS / "qwen4exp.gguf").read_bytes(),
            "Strata-data/packs/q2_0/index.txt": b"a pack",
            "Strata-data/mtp/rt/experts.bin": b"a draft layer",
            "data/expert-profile.bin": b"STRP and a profile",
        }.items():
            (folder / "install" / name).parent.mkdir(parents=True)
            (folder / "install" / name).write_bytes(data)
        before = contents(folder)

        with Server("--config", config, model=None, key="secret") as server:
            names = [model["id"] for model in server.get("/v1/models").json["data"]]
            self.assertEqual(names, ["qwen3.8-flash-next-q2_0", "fast", "local"])
            self.assertEqual(server.get("/props").json["default_generation_settings"]["n_ctx"], 1024)
            answer = server.post("/v1/chat/completions", QUESTION).json["choices"][0]["message"]
            server.key = "another"
            self.assertEqual(server.get("/v1/models").status, 401)
            self.assertEqual(server.stop(), 0)
            for name in "--pack", "--mtp", "--expert-profile", "exe":
                self.assertRegex(server.log, f"(?m)^{name} ")
        self.assertEqual(contents(folder), before)

        ours = "--max-context", 1024, "--kv", "int8", "--temperature", 0, "--repetition-penalty", 1.1
        with Server(*ours) as server:
            self.assertEqual(
                server.post("/v1/chat/completions", QUESTION).json["choices"][0]["message"], answer
            )


class LlamaServer(unittest.TestCase):
    def test_its_command_line_and_variables_start_the_server_with_the_same_meaning(self):
        keys = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="strata tést "))) / "keys"
        keys.write_bytes(b"# a comment\r\nfirst\r\n\r\nsecond\r\n")
        line = "-c 1k -ngl 99 -fa on --jinja --no-context-shift --embeddings --reranking -np 2 -kvu --no-ui"
        line += " --reasoning-budget 2k -n 1k --sleep-idle-seconds 200ms -to 5m --log-colors --models-max 2"
        variables = {"LLAMA_ARG_MODEL": str(MODELS / "qwen4exp.gguf"), "LLAMA_ARG_ALIAS": "mine"}
        variables |= {"LLAMA_API_KEY": "third", "LLAMA_ARG_TOP_K": "7", "LLAMA_ARG_ENDPOINT_METRICS": "1"}
        with Server(*line.split(), "--api-key-file", keys, model=None, environment=variables) as server:
            for server.key in "# a comment", "first", "second", "third":
                self.assertEqual(server.get("/props").status, 401 if "#" in server.key else 200)
            props = server.get("/props").json
            self.assertEqual(
                (props["model_alias"], props["default_generation_settings"]["n_ctx"]), ("mine", 1024)
            )
            wanted = {"reasoning_budget_tokens": 2048, "max_tokens": 1024, "top_k": 7}
            self.assertLessEqual(wanted.items(), server.get("/settings").json.items())
            self.assertRegex(server.log, "(?m)^--no-context-shift is not needed: ")
            server.wait_for_log("Unloaded the model")
        keys.write_text("# none yet\n")
        with self.assertRaisesRegex(AssertionError, "holds no key"):
            Server("--api-key-file", keys)

    def test_a_requests_template_variables_add_to_those_of_the_flag(self):
        template = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="strata tést "))) / "t.jinja"
        template.write_text("{{ a }} {{ b }} {{ enable_thinking }} {{ messages[-1].content }}")
        given = '{"a": "one", "b": "two", "enable_thinking": false}'
        with Server("--chat-template-file", template, "--chat-template-kwargs", given) as server:
            for fields, prompt in (
                ({}, "one two False Hello"),
                ({"chat_template_kwargs": {"b": "three"}}, "one three False Hello"),
                ({"reasoning_effort": "high"}, "one two True Hello"),
            ):
                server.post("/v1/chat/completions", QUESTION | fields)
                self.assertEqual(server.jobs()[-1]["prompt"], prompt)
        with self.assertRaisesRegex(AssertionError, "give an object"):
            Server("--chat-template-kwargs", "{enable_thinking: false}")

    def test_a_reasoning_budget_of_0_turns_thinking_off(self):
        for options, closed in ((), False), (("--reasoning-budget", 0), True):
            with Server(*options) as server:
                server.post("/v1/chat/completions", QUESTION)
                self.assertEqual("</think>" in server.jobs()[-1]["prompt"], closed)


if __name__ == "__main__":
    harness.main()
