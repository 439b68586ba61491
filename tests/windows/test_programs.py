"""The Windows programs as their users run them: unzipped into a folder with spaces and accents in its name.

Usage: test_programs.py ZIP [--emulator WINE] [--gpu] [--smollm2 GGUF] [UNITTEST_ARGUMENT...]
"""

import argparse
import itertools
import json
import math
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import unittest
import zipfile
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from npy import read_npy

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("zip", type=Path)
parser.add_argument("--emulator", nargs=1, default=[])
parser.add_argument(
    "--gpu", action="store_true", help="a card must be used; otherwise there must be no driver"
)
parser.add_argument("--smollm2", type=Path, help="its Q8_0 file, which `strata-cli pull` names")
OPTIONS, UNITTEST_ARGUMENTS = parser.parse_known_args()

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "tests/data/models"
DEADLINE = 600  # seconds, for anything at all, on a crowded machine
TOKENS = re.findall(r"\d+", (MODELS / "qwen4exp.tokens").read_text())
PATHS = "prefill", "decode"
STORAGES = "mmap", "unbuffered", "cached-overlapped", "resident"
BUDGETS = "1K", "200K", "700K", "1G"  # Only the last holds all the experts.
HAS_GPU_KERNELS = not OPTIONS.zip.stem.endswith("cpu")

UNZIPPED = tempfile.TemporaryDirectory(prefix="Téléchargements (2) ")
with zipfile.ZipFile(OPTIONS.zip) as archive:
    archive.extractall(UNZIPPED.name)
(PACKAGE,) = Path(UNZIPPED.name).iterdir()


def command(program, *words):
    return [*OPTIONS.emulator, PACKAGE / f"bin/{program}.exe", *map(str, words), "--threads", "2"]


def log_softmax(logits):
    greatest = max(logits)
    offset = greatest + math.log(sum(math.exp(logit - greatest) for logit in logits))
    return [logit - offset for logit in logits]


def divergence(expected, actual):
    """KL(expected || actual), of two rows of logits."""
    return sum(math.exp(p) * (p - q) for p, q in zip(log_softmax(expected), log_softmax(actual), strict=True))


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

    def logits(self, tokens, path, *options, model=None):
        """Returns the logits file, and the program's summary of its configuration."""
        out = self.folder / "résultat.npy"
        out.unlink(missing_ok=True)
        words = "--tokens", ",".join(tokens), "--out", out, "--path", path, *options
        return out, self.cli("logits", model or self.model, *words).stderr.decode()

    def check_goldens(self, *options):
        for case, path in itertools.product(json.loads((MODELS / "cases.json").read_text())["cases"], PATHS):
            with self.subTest(case["name"], path=path, options=options):
                tokens = re.findall(r"\d+", (MODELS / case["tokens"]).read_text())
                out, _ = self.logits(tokens, path, *options, model=MODELS / case["model"])
                rows = zip(read_npy(MODELS / case["logits"])[0], read_npy(out)[0], strict=True)
                each = list(itertools.starmap(divergence, rows))
                self.assertLessEqual(statistics.median(each), case["threshold"]["median_kl"])
                self.assertLessEqual(statistics.mean(each), case["threshold"]["mean_kl"])

    def test_every_instruction_set_gives_the_goldens(self):
        tested = json.loads(self.cli("selftest", "--json", "--device", "cpu").stdout)["devices"]
        for isa in {"scalar", *(device["isa"] for device in tested)}:
            self.check_goldens("--device", "cpu", "--isa", isa)

    @unittest.skipUnless(OPTIONS.gpu, "there is no card")
    def test_the_card_gives_the_goldens_and_passes_selftest(self):
        self.check_goldens("--gpus", "0")
        self.assertGreater(json.loads(self.cli("selftest", "--json").stdout)["devices"][0]["memory_bytes"], 0)

    @unittest.skipIf(OPTIONS.gpu or not HAS_GPU_KERNELS, "the build has its card, or needs none")
    def test_without_a_driver_it_runs_on_the_cpu_and_says_why(self):
        _, said = self.logits(TOKENS[:2], "decode")
        self.assertRegex(said, r"Warning: running on the CPU .* no .*driver .*; install")
        self.assertIn(b"--device cpu", self.cli("plan", self.model, "--gpus", "0", status=1).stderr)

    @unittest.skipUnless(OPTIONS.smollm2, "the model was not given")
    def test_real_weights_match_their_golden(self):
        """Checks the server's output with the tolerances of tests/real/logits.cpp."""
        golden = json.loads((ROOT / "tests/data/trained/smollm2.json").read_text())
        url = self.serve(OPTIONS.smollm2, "--max-context", 512, *(["--gpus", 0] if OPTIONS.gpu else []))
        for chat in golden["chats"]:
            body = {"prompt": chat["ids"], "max_tokens": len(chat["greedy_ids"]), "temperature": 0}
            text = json.loads(fetch(url + "/v1/completions", body))["choices"][0]["text"]
            ids = json.loads(fetch(url + "/tokenize", {"content": text}))["tokens"]
            agreed = sum(itertools.takewhile(bool, map(int.__eq__, ids, chat["greedy_ids"])))
            left = chat["greedy_ids"][agreed:]
            self.assertTrue(set(left) <= set(golden["stop_ids"]) or chat["margins"][agreed] < 0.5, text)

        forced = golden["forced"]
        for path in PATHS:
            out, _ = self.logits(map(str, forced["ids"][:-1]), path, model=OPTIONS.smollm2)
            rows = zip(forced["top_logprobs"], forced["top_ids"], read_npy(out)[0], strict=True)
            mean = statistics.mean(divergence(wanted, [row[id] for id in ids]) for wanted, ids, row in rows)
            print(f"SmolLM2 by {path}: mean KL {mean:.5f}", file=sys.stderr)
            self.assertLessEqual(mean, 1.5 * golden["llama_cpp"]["Q8_0"]["mean_kl"])

    def test_no_storage_changes_a_bit_at_any_budget(self):
        tokens, cache = TOKENS[:12], ["--expert-cache", 24] if OPTIONS.gpu else []
        for path in PATHS:
            expected = self.logits(tokens, path)[0].read_bytes()
            for storage, budget in itertools.product(STORAGES, BUDGETS):
                with self.subTest(path=path, storage=storage, budget=budget):
                    out, said = self.logits(
                        tokens, path, "--storage", storage, "--ram-budget", budget, *cache
                    )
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
        result = json.loads(self.cli("selftest", "--json", "--device", "cpu").stdout)
        self.assertTrue(result["passed"])
        cases = sum(len(device["cases"]) for device in result["devices"])
        self.assertIn(f"All {cases} cases agree", self.cli("selftest", "--device", "cpu").stdout.decode())

    def serve(self, model, *options):
        return self.start(command("strata-server", model, "--host", "127.0.0.1", "--port", 0, *options))

    def start(self, words, **settings):
        """Starts a server, and returns its address."""
        log = self.folder / "server.log"
        output = self.enterContext(log.open("wb"))
        server = subprocess.Popen(words, stdout=output, stderr=output, start_new_session=True, **settings)
        self.enterContext(server)
        self.addCleanup(os.killpg, server.pid, signal.SIGKILL)
        end = time.monotonic() + DEADLINE
        while not (found := re.search(rb"(http://127\.0\.0\.1:\d+)\D", log.read_bytes())):
            self.assertTrue(server.poll() is None and time.monotonic() < end, log.read_bytes())
            time.sleep(0.1)
        return found[1].decode()

    def test_double_clicking_asks_once_then_serves_and_keeps_a_failure_on_the_screen(self):
        # With the hub out of reach, the first start fails after its question.
        settings = {
            "cwd": PACKAGE,
            "env": os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(self.folder)},
        }
        data = Path(self.enterContext(tempfile.TemporaryDirectory()))
        start = [*OPTIONS.emulator, "cmd", "/c", "set", f"LOCALAPPDATA={data}&", "Start Strata.cmd"]
        first = subprocess.run(start, input=b"\n\n", capture_output=True, timeout=DEADLINE, **settings)
        self.assertRegex(first.stdout, rb"(?s)RAM .*Which model .*Strata stopped with status 1.*any key")
        config = data / "strata/server.json"
        self.assertRegex(json.loads(config.read_text())["model"], "^hf:")

        config.write_text(json.dumps({"model": str(self.model), "port": 0, "threads": 2}))
        address = self.start(start, stdin=subprocess.DEVNULL, **settings)
        self.assertIn(b"<title>", fetch(address + "/"))
        self.assertNotIn(b"Which model", (self.folder / "server.log").read_bytes())

    def test_the_server_answers_whole_and_streamed_and_has_its_page(self):
        address = self.serve(self.model)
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
    unittest.main(argv=[sys.argv[0], *UNITTEST_ARGUMENTS])
