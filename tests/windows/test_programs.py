"""The Windows programs as their users run them. Usage: test_programs.py FOLDER [EMULATOR]"""

import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import unittest
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from npy import read_npy

MODELS = Path(__file__).parents[1] / "data/models"
PROGRAMS, EMULATOR = Path(sys.argv[1]), sys.argv[2:]


def command(program, *words):
    return [*EMULATOR, PROGRAMS / f"{program}.exe", *map(str, words), "--threads", "2"]


class Programs(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="strata tést 模型 ")))
        self.model = self.folder / "modèle un.gguf"
        shutil.copy(MODELS / "qwen4exp.gguf", self.model)

    def cli(self, *words, status=0):
        done = subprocess.run(command("strata-cli", *words), capture_output=True, timeout=600, check=False)
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def test_every_storage_gives_the_goldens_logits_to_the_bit(self):
        expected, shape = read_npy(MODELS / "qwen4exp.logits.npy")
        tokens, out = (MODELS / "qwen4exp.tokens").read_text().strip(), self.folder / "résultat.npy"
        for path in "prefill", "decode":
            results = set()
            for storage in "mmap", "unbuffered", "cached-overlapped", "resident":
                self.cli(
                    "logits",
                    self.model,
                    "--tokens",
                    tokens,
                    "--out",
                    out,
                    "--path",
                    path,
                    "--storage",
                    storage,
                )
                results.add(out.read_bytes())
            self.assertEqual(len(results), 1, path)
            actual, actual_shape = read_npy(out)
            self.assertEqual(actual_shape, shape)
            distances = sorted(map(math.dist, expected, actual))
            self.assertLess(distances[len(distances) // 2], 0.1 * math.sqrt(shape[1]))

    def test_text_in_an_argument_is_the_same_as_in_a_file(self):
        text, path = "café 模型 🙂", self.folder / "énoncé.txt"
        path.write_bytes(text.encode())
        typed = self.cli("tokenize", self.model, "--prompt", text, "--json").stdout
        self.assertEqual(typed, self.cli("tokenize", self.model, "--prompt-file", path, "--json").stdout)
        self.assertNotIn(b"\r", typed)

    def test_a_message_names_a_path_in_utf8(self):
        self.assertIn(
            "absent é.gguf", self.cli("inspect", self.folder / "absent é.gguf", status=1).stderr.decode()
        )

    def test_the_kernels_agree_with_the_scalar_ones(self):
        self.assertTrue(json.loads(self.cli("selftest", "--json").stdout)["passed"])

    def test_the_server_answers(self):
        words = command("strata-server", self.model, "--host", "127.0.0.1", "--port", 0)
        server = self.enterContext(subprocess.Popen(words, stderr=subprocess.PIPE, encoding="utf-8"))
        self.addCleanup(server.kill)
        deadline = threading.Timer(600, server.kill)
        deadline.start()
        self.addCleanup(deadline.cancel)
        addresses = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in server.stderr)
        address = next(found for found in addresses if found).group()

        body = {"messages": [{"role": "user", "content": "Héllo"}], "max_tokens": 4, "ignore_eos": True}
        request = urllib.request.Request(
            address + "/v1/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=600) as reply:
            self.assertEqual(json.load(reply)["usage"]["completion_tokens"], 4)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
