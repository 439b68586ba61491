"""The Windows programs as their users run them. Usage: test_programs.py FOLDER [EMULATOR]"""

import itertools
import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from npy import read_npy

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "tests/data/models"
DEADLINE = 600  # seconds, for anything at all, on a crowded machine
PROGRAMS, EMULATOR = Path(sys.argv[1]), sys.argv[2:]
TOKENS = re.findall(r"\d+", (MODELS / "qwen4exp.tokens").read_text())
PATHS = "prefill", "decode"
STORAGES = "mmap", "unbuffered", "cached-overlapped", "resident"
BUDGETS = "1K", "200K", "700K", "1G"  # Only the last holds all the experts.


def command(program, *words):
    return [*EMULATOR, PROGRAMS / f"{program}.exe", *map(str, words), "--threads", "2"]


def fetch(url, body=None):
    headers = {"Content-Type": "application/json", "Accept": "text/html, */*"}
    request = Request(url, body and json.dumps(body).encode(), headers)
    with build_opener(ProxyHandler({})).open(request, timeout=DEADLINE) as reply:
        return reply.read()


class Programs(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="strata tést 模型 ")))
        self.model = self.folder / "modèle un.gguf"
        shutil.copy(MODELS / "qwen4exp.gguf", self.model)

    def cli(self, *words, status=0):
        done = subprocess.run(command("strata-cli", *words), capture_output=True, timeout=DEADLINE)
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def logits(self, tokens, path, *options):
        """Gives the file of logits, and what the program said of its set-up."""
        out = self.folder / "résultat.npy"
        out.unlink(missing_ok=True)
        words = "--tokens", ",".join(tokens), "--out", out, "--path", path, *options
        return out, self.cli("logits", self.model, *words).stderr.decode()

    def test_both_paths_give_the_goldens_logits(self):
        expected, shape = read_npy(MODELS / "qwen4exp.logits.npy")
        for path in PATHS:
            actual, actual_shape = read_npy(self.logits(TOKENS, path)[0])
            self.assertEqual(actual_shape, shape)
            distances = sorted(map(math.dist, expected, actual))
            self.assertLess(distances[len(distances) // 2], 0.1 * math.sqrt(shape[1]), path)

    def test_no_storage_changes_a_bit_at_any_budget(self):
        tokens = TOKENS[:12]
        for path in PATHS:
            expected = self.logits(tokens, path)[0].read_bytes()
            for storage, budget in itertools.product(STORAGES, BUDGETS):
                with self.subTest(path=path, storage=storage, budget=budget):
                    out, said = self.logits(tokens, path, "--storage", storage, "--ram-budget", budget)
                    self.assertIn(f"storage {storage} ", said)
                    self.assertEqual("kept there" in said, storage != "mmap" and budget != BUDGETS[-1], said)
                    self.assertTrue(out.read_bytes() == expected)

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

    def serve(self):
        """Starts the server, and gives its address."""
        words = command("strata-server", self.model, "--host", "127.0.0.1", "--port", 0)
        log = self.folder / "server.log"
        server = self.enterContext(subprocess.Popen(words, stderr=self.enterContext(log.open("wb"))))
        self.addCleanup(server.kill)
        end = time.monotonic() + DEADLINE
        while not (found := re.search(rb"(http://127\.0\.0\.1:\d+)\D", log.read_bytes())):
            self.assertTrue(server.poll() is None and time.monotonic() < end, log.read_bytes())
            time.sleep(0.1)
        return found[1].decode()

    def test_the_server_answers_whole_and_streamed_and_has_its_page(self):
        address = self.serve()
        url = address + "/v1/completions"
        body = {"prompt": "Héllo", "max_tokens": 8, "temperature": 0, "ignore_eos": True}
        whole = json.loads(fetch(url, body))
        self.assertEqual(whole["usage"]["completion_tokens"], 8)
        events = re.findall(rb"^data: (\{.*)", fetch(url, body | {"stream": True}), re.MULTILINE)
        streamed = "".join(choice["text"] for event in events for choice in json.loads(event)["choices"])
        self.assertEqual(streamed, whole["choices"][0]["text"])

        chat = {"messages": [{"role": "user", "content": "Héllo"}], "max_tokens": 4, "ignore_eos": True}
        reply = json.loads(fetch(address + "/v1/chat/completions", chat))
        self.assertEqual(reply["usage"]["completion_tokens"], 4)
        self.assertEqual(fetch(address + "/"), (ROOT / "apps/strata-server/web/page/index.html").read_bytes())


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
