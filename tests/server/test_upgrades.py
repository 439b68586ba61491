"""Sessions that were saved without a draft layer are restored by an engine that has one.

Release 0.1.0 did not run the draft layer in a GGUF of Qwen3.5, and wrote the sample that is opened here.
"""

import shutil
import sys
import tempfile
import unittest
from pathlib import Path

import harness
from harness import MODELS, Server

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from gguf_file import read_gguf, write_gguf

DATA = harness.ROOT / "tests/data"
SAVED = list(range(10, 50))
ASK = {"prompt": [*SAVED, 50], "max_tokens": 24, "temperature": 0, "ignore_eos": True, "logprobs": 3}


def write_with_draft_layer(path):
    """Writes the tiny Qwen3.5 MoE with its draft layer in the same file, as such models are published."""
    keys, tensors = read_gguf(MODELS / "qwen35moe.gguf")
    more_keys, more_tensors = read_gguf(MODELS / "drafts/mtp-qwen35moe.gguf")
    return write_gguf(path, keys | more_keys, tensors | more_tensors)


class WithoutDraftLayer(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.model = write_with_draft_layer(self.folder / "model.gguf")
        self.options = "--slot-save-path", self.folder, "--isa", "scalar"

    def check_restored(self, name):
        with Server(*self.options, model=self.model) as server:
            restored = server.post("/slots/0?action=restore", {"filename": name})
            self.assertEqual(restored.status, 200, restored.text)
            resumed = server.post("/v1/completions", ASK).json
            fresh = server.post("/v1/completions", ASK | {"cache_salt": "other"}).json
        self.assertEqual([each["timings"]["cache_n"] for each in (resumed, fresh)], [len(SAVED), 0])
        self.assertGreater(resumed["timings"]["draft_n"], 0)
        self.assertEqual(resumed["choices"], fresh["choices"])

    def test_a_session_of_release_0_1_0_is_restored(self):
        shutil.copy(DATA / "sessions/qwen35moe-version-1.session", self.folder / "old")
        self.check_restored("old")

    def test_a_session_saved_with_drafts_off_is_restored(self):
        with Server(*self.options, "--spec", 1, model=self.model) as server:
            server.post("/v1/completions", {"prompt": SAVED, "max_tokens": 1})
            self.assertEqual(server.post("/slots/0?action=save", {"filename": "plain"}).status, 200)
        self.check_restored("plain")

    def test_another_model_s_session_is_still_refused(self):
        shutil.copy(DATA / "sessions/granitemoe-version-1.session", self.folder / "old")
        with Server(*self.options, model=self.model) as server:
            self.assertIn("another model", server.post("/slots/0?action=restore", {"filename": "old"}).text)


if __name__ == "__main__":
    harness.main()
