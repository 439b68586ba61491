"""Expert packs and expert profiles from the command line. Usage: test_pack.py PROGRAM"""

import os
import shutil
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "cli"))
from program import TINY, CliCase, run


class Storage(CliCase):
    def logits(self, model, *options):
        out = self.folder / "logits.npy"
        done = run("logits", model, "--tokens", "1,2,3,4,5,6", "--out", out, *options)
        self.assertEqual(done.returncode, 0, done.stderr)
        return out.read_bytes(), done.stderr

    def test_a_pack_is_found_beside_its_model_and_changes_no_bit(self):
        model = shutil.copy(TINY, self.folder)
        expected, _ = self.logits(model)
        pack = self.folder / "experts.bin"
        self.assertEqual(self.result("pack", model)["bytes"], pack.stat().st_size)
        short_of_ram = "--storage", "unbuffered", "--ram-budget", "20K"
        actual, notes = self.logits(model, *short_of_ram)
        self.assertEqual(actual, expected)
        self.assertNotIn("pack", notes)

        pack.write_bytes(pack.read_bytes()[:-1])
        actual, notes = self.logits(model, *short_of_ram)
        self.assertEqual(actual, expected)
        self.assertIn("experts.bin is truncated", notes)

    def test_a_model_that_differs_in_one_expert_does_not_use_the_pack(self):
        model, pack = Path(shutil.copy(TINY, self.folder)), self.folder / "experts.bin"
        self.result("pack", model)
        packed, weights, times = pack.read_bytes(), model.read_bytes(), model.stat()
        # Bytes from the second of the pack's 16 experts, which is not one that opening a pack spot-checks.
        piece = packed[4096 + (len(packed) - 4096) // 16 + 1000 :][:64]
        self.assertEqual(weights.count(piece), 1)
        twin = self.folder / "twin"
        twin.write_bytes(weights.replace(piece, bytes(64)))
        os.utime(twin, ns=(times.st_atime_ns, times.st_mtime_ns))
        twin.replace(model)
        self.assertIn("experts.bin is of another model", self.logits(model)[1])
        model.write_bytes(weights)
        os.utime(model, ns=(times.st_atime_ns, times.st_mtime_ns))
        self.assertNotIn("not used", self.logits(model)[1])

    def test_a_profile_is_saved_and_another_kind_of_file_is_left_alone(self):
        profile = self.folder / "hot.profile"
        first, _ = self.logits(TINY, "--expert-profile", profile)
        self.assertGreater(profile.stat().st_size, 0)
        self.assertEqual(self.logits(TINY, "--expert-profile", profile)[0], first)

        profile.write_text("my notes")
        done = run("generate", TINY, "--tokens", 1, "--expert-profile", profile)
        self.assertEqual(done.returncode, 1)
        self.assertIn("--expert-profile", done.stderr)
        self.assertEqual(profile.read_text(), "my notes")


if __name__ == "__main__":
    unittest.main()
