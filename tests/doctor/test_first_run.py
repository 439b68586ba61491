"""strata-cli setup and report, as a user runs them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = sys.argv.pop(1)
MODEL = Path(__file__).parents[1] / "data/models/qwen4exp.gguf"


class FirstRun(unittest.TestCase):
    def setUp(self):
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="Zoë Dupont ")))
        self.config = self.home / "not made/server.json"

    def cli(self, *words, typed=""):
        environment = {
            "HOME": str(self.home),
            "PATH": os.environ["PATH"],
            "HF_ENDPOINT": "http://127.0.0.1:9",
        }
        command = [PROGRAM, *words, "--threads", "1", "--device", "cpu", "--isa", "avx", "--ram-limit", "1G"]
        return subprocess.run(
            command, input=typed, env=environment, cwd=self.home, capture_output=True, text=True, timeout=300
        )

    def test_setup_asks_until_it_has_an_answer_and_then_never_again(self):
        first = self.cli("setup", "--out", self.config, typed="yes\n7\n 1 \r\n")
        self.assertEqual(first.returncode, 0, first.stderr)
        self.assertEqual(first.stdout.count("Type its number"), 3)
        self.assertIn("granite", json.loads(self.config.read_text())["model"])

        self.config.write_text('{"model": "mine"}')
        second = self.cli("setup", "--out", self.config)
        self.assertEqual((second.returncode, self.config.read_text()), (0, '{"model": "mine"}'))
        self.assertNotIn("Which model", second.stdout)

    def test_setup_chooses_nothing_if_stdin_is_closed(self):
        self.assertEqual(self.cli("setup", "--out", self.config).returncode, 1)
        self.assertFalse(self.config.exists())

    def report(self, *words):
        done = self.cli("report", *words)
        self.assertEqual(done.returncode, 0, done.stderr)
        return (self.home / "strata-report.txt").read_text()

    def test_a_report_has_every_part_and_neither_a_key_nor_the_users_name(self):
        model = shutil.copy(MODEL, self.home)
        config = self.home / "server.json"
        config.write_text(json.dumps({"model": model, "api_key": "open-sesame", "max_context": 2048}))
        text = self.report("--config", config)
        self.assertRegex(text, r"(?s)## doctor.*RAM .*## selftest.*agree.*## plan.*dense.*## bench.*\n1024 ")
        for absent in "Failed", "sesame", "Dupont":
            self.assertNotIn(absent, text)

    def test_a_report_notes_a_failure_and_downloads_nothing(self):
        self.assertRegex(self.report("hf:some/model"), r"## plan\n\nFailed: .* not in the cache")
        self.assertIn("Failed: ~/absent.gguf", self.report(self.home / "absent.gguf"))

    def test_a_report_replaces_no_other_file(self):
        (self.home / "notes.txt").write_text("mine")
        self.assertEqual(self.cli("report", "--out", "notes.txt").returncode, 1)
        self.assertEqual((self.home / "notes.txt").read_text(), "mine")


if __name__ == "__main__":
    unittest.main()
