"""A config of Niko1221/Strata's starts the server. Usage: test_switching.py PROGRAM"""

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


if __name__ == "__main__":
    harness.main()
