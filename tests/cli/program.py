"""Runs strata-cli, whose path is the test's first argument."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "tests/data/models"
TINY = MODELS / "qwen3moe.gguf"
PROGRAM = sys.argv.pop(1)


def run(*words, stdin="", stdout=subprocess.PIPE, env=None):
    engine = (
        []
        if words[0] in ("replay", "list", "rm", "--help")
        else ["--threads", "1", "--device", "cpu", "--expert-profile", "none"]
    )
    command = [PROGRAM, words[0], *engine, *map(str, words[1:])]
    env = os.environ | {"HF_HUB_OFFLINE": "1"} | (env or {})
    return subprocess.run(
        command, input=stdin, stdout=stdout, stderr=subprocess.PIPE, encoding="utf-8", env=env, check=False
    )


class CliCase(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="strata tést ")))

    def result(self, *words, **how):
        done = run(*words, "--json", **how)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)

    def refused(self, status, cause, *words, **how):
        done = run(*words, **how)
        self.assertEqual(done.returncode, status, done.stderr)
        lines = [line for line in done.stderr.splitlines() if "), context " not in line]
        self.assertEqual(len(lines), 1, done.stderr)
        self.assertIn(cause, lines[0])
