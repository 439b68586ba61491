"""strata-cli list and rm. Usage: test_stored.py PROGRAM"""

import fcntl
import hashlib
import os
import random
import subprocess
import sys
import unittest
from pathlib import Path

from program import ROOT, TINY, CliCase, run
from test_cli import runnable_checkpoint

OLD, NEW = "a" * 40, "b" * 40


class Stored(CliCase):
    def setUp(self):
        super().setUp()
        self.cache = self.folder / "cache"
        self.hub, self.profiles = self.cache / "huggingface/hub", self.cache / "strata/profiles"
        unset = dict.fromkeys(("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_ASSETS_CACHE"), "")
        self.env = unset | {"XDG_CACHE_HOME": str(self.cache), "HF_TOKEN": "none", "no_proxy": "127.0.0.1"}

    def write(self, path, data):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def download(self, path, data, commit=NEW, repository="o--r"):
        """Lays a file out as Hugging Face's client does."""
        home = self.hub / f"models--{repository}"
        blob = self.write(home / "blobs" / hashlib.sha256(data).hexdigest(), data)
        link = home / "snapshots" / commit / path
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
        self.write(home / "refs/main", commit.encode())
        return link

    def listed(self):
        return {item["name"]: item["bytes"]["total"] for item in self.result("list", env=self.env)["items"]}

    def data_on_disk(self):
        files = (path for path in self.cache.rglob("*") if path.is_file() and not path.is_symlink())
        return sum(path.stat().st_size for path in files if path.parent.name != "refs")

    def remove(self, name):
        before = self.data_on_disk()
        result = self.result("rm", name, env=self.env)
        self.assertEqual(result["freed_bytes"]["total"], before - self.data_on_disk())
        return result

    def pull(self, *specs):
        (self.folder / "faults").touch()
        command = [sys.executable, ROOT / "tests/hub/mock_hub.py", self.folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as hub:
            online = self.env | {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.stdout.readline()}
            return [self.result("pull", spec, env=online)["path"] for spec in specs]

    def test_an_empty_cache_is_listed_and_not_created(self):
        self.assertEqual(self.listed(), {})
        self.assertIn("Nothing", run("list", env=self.env).stdout)
        self.assertFalse(self.cache.exists())

    def test_a_quant_goes_with_its_revisions_pack_and_profile(self):
        old = self.download("Q2_K/m-Q2_K-00001-of-00002.gguf", b"1" * 100, OLD)
        first = self.download("Q2_K/m-Q2_K-00001-of-00002.gguf", b"2" * 200)
        self.download("Q2_K/m-Q2_K-00002-of-00002.gguf", b"3" * 400)
        others = self.download("m-Q8_0.gguf", b"4" * 800), self.download("MTP/mtp-m.gguf", b"5" * 1600)
        self.write(first.with_name("experts.bin"), b"p" * 30)
        self.write(self.profiles / "m-Q2_K-00001-of-00002-200.profile", b"p" * 5)
        self.assertEqual(
            self.listed(), {"hf:o/r:Q2_K": 735, "hf:o/r:Q8_0": 800, "hf:o/r:MTP/mtp-m.gguf": 1600}
        )
        self.assertRegex(run("list", env=self.env).stdout, r"735 \w+  hf:o/r:Q2_K .*30 \w+ in packs")
        for vague in "hf:o/r", "hf:o/r:Q2", "hf:o/r:":
            self.refused(2, "hf:o/r:Q2_K, hf:o/r:Q8_0", "rm", vague, env=self.env)
        self.assertEqual(
            self.remove("hf:o/r:q2_k")["freed_bytes"],
            {"total": 735, "downloaded": 700, "converted": 0, "packs": 30, "profiles": 5},
        )
        self.assertFalse(old.parents[1].exists())
        self.assertTrue(all(path.exists() for path in others))
        self.assertRegex(run("rm", "hf:o/r", env=self.env).stdout, "Removed hf:o/r:Q8_0.\nFreed 800 ")
        self.remove("hf:o/r:MTP/mtp-m.gguf")
        self.assertEqual(list(self.hub.iterdir()), [])

    def test_what_another_model_uses_stays(self):
        self.download("m-Q4_0.gguf", b"same")
        kept = self.download("m-Q4_1.gguf", b"same", OLD)
        self.download("m-Q4_0.gguf", b"size", repository="other--r")
        profile = self.write(self.profiles / "m-Q4_0-4.profile", b"p")
        listing = self.result("list", env=self.env)
        self.assertEqual([item["shared_bytes"] for item in listing["items"]], [5, 4, 1])
        self.assertEqual(listing["bytes"]["total"], 9)
        self.assertEqual(self.remove("hf:o/r:Q4_0")["kept_bytes"], 5)
        self.assertEqual((kept.read_bytes(), profile.read_bytes()), (b"same", b"p"))

    def test_removing_any_quant_leaves_the_others_whole(self):
        chance, links = random.Random(23), {}
        for quant in (f"Q{bits}_K" for bits in range(2, 9)):
            for commit in chance.sample([OLD, NEW, "c" * 40], chance.randint(1, 3)):
                data = b"x" * chance.randint(1, 6)
                links[quant, self.download(f"m-{quant}.gguf", data, commit)] = data
        for name in chance.sample(sorted(self.listed()), 7):
            self.remove(name)
            links = {key: data for key, data in links.items() if not name.endswith(key[0])}
            self.assertEqual({key: key[1].read_bytes() for key in links}, links)
            self.assertEqual(self.data_on_disk(), sum(map(len, set(links.values()))))

    def test_files_of_no_one_model_are_listed_on_their_own(self):
        link = self.download("m-Q4_0.gguf", b"4")
        self.download("m-Q8_0.gguf", b"88")
        pack = self.write(link.with_name("experts.bin"), b"p" * 10)
        self.write(link.resolve().with_name("c" * 64 + ".incomplete"), b"i" * 20)
        profile = self.write(self.profiles / "local-7.profile", b"p" * 40)
        loose = {str(pack): 10, "hf:o/r:unfinished": 20, str(profile): 40}
        self.assertEqual(self.listed(), loose | {"hf:o/r:Q4_0": 1, "hf:o/r:Q8_0": 2})
        for name, size in loose.items():
            self.assertEqual(self.remove(name)["freed_bytes"]["total"], size)

    def test_a_users_own_files_are_never_removed(self):
        own = self.write(self.folder / "own/m-Q4_0.gguf", b"mine")
        snapshot = self.download("README.md", b"text").parent
        (snapshot / own.name).symlink_to(own)
        (snapshot / "folder").symlink_to(own.parent)
        for name in own, own.parent, "hf:../../own", "hf:o/other", self.cache:
            self.refused(1, "nothing in the caches", "rm", name, env=self.env)
        self.refused(2, "NAME is required", "rm", env=self.env | {"STRATA_MODEL": "hf:o/r"})
        self.remove("hf:o/r:Q4_0")
        self.remove("hf:o/r")
        self.assertEqual((self.listed(), own.read_bytes()), ({}, b"mine"))

    def test_a_download_in_progress_is_left_alone(self):
        part = self.write(self.hub / "models--o--r/blobs" / ("c" * 64 + ".incomplete"), b"part")
        with self.write(self.hub / ".locks/models--o--r" / ("c" * 64 + ".lock"), b"").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.refused(1, "another program is writing", "rm", "hf:o/r:unfinished", env=self.env)
        self.assertTrue(part.exists())

    def test_what_pull_and_pack_wrote_is_all_freed(self):
        runnable_checkpoint(self.folder / "repos/o/weights")
        self.write(self.folder / "repos/o/gguf/m-Q4_0.gguf", TINY.read_bytes())
        converted, _, _ = self.pull("hf:o/weights", "hf:o/weights:F16", "hf:o/gguf")
        names = ["hf:o/gguf:Q4_0", "hf:o/weights", "hf:o/weights:F16", "hf:o/weights:Q8_0"]
        self.assertEqual(list(self.listed()), names)
        self.assertGreater(self.remove("hf:o/weights:F16")["freed_bytes"]["converted"], 0)
        for name, removed, packed in (
            ("hf:o/gguf", names[:1], self.result("pack", "hf:o/gguf", env=self.env)["bytes"]),
            ("hf:o/weights", names[1::2], Path(converted).with_name("experts.bin").write_bytes(b"pack")),
        ):
            result = self.remove(name)
            self.assertEqual(result["removed"], removed)
            self.assertGreaterEqual(result["freed_bytes"]["packs"], packed)
        left = [path for path in self.cache.rglob("*") if not path.is_dir() and ".locks" not in path.parts]
        self.assertEqual(left, [])

    def test_a_local_checkpoint_loses_only_its_conversions(self):
        folder = runnable_checkpoint(self.folder / "mine")
        before = sorted(folder.iterdir())
        paths = self.pull(*(f"{folder}:{quant}" for quant in ("F16", "Q4_0", "Q8_0")))
        self.assertEqual(list(self.listed()), paths)
        for name, path in zip((paths[0], f"{folder}:q4_0", f"{folder}/"), paths, strict=True):
            self.assertEqual(self.remove(name)["removed"], [path])
        self.assertEqual((self.data_on_disk(), sorted(folder.iterdir())), (0, before))


if __name__ == "__main__":
    unittest.main()
