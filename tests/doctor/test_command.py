"""strata-cli doctor as a user runs it, with a script in place of nvidia-smi."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = sys.argv.pop(1)


class Doctor(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="doctor é ")))

    def install_nvidia_smi(self, script):
        (self.folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "nvidia-smi").chmod(0o755)

    def doctor(self, *arguments):
        environment = {
            **os.environ,
            "PATH": str(self.folder),
            "HF_HUB_CACHE": str(self.folder / "not made/hub"),
        }
        command = [PROGRAM, "doctor", "--threads", "1", *arguments]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=120, check=False
        )

    def report(self, *arguments):
        result = self.doctor("--json", *arguments)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return json.loads(result.stdout)

    def test_a_gpu_is_reported_within_the_limits_given(self):
        self.install_nvidia_smi("echo '580.65.06, 8.9, 24564, 4, 8, NVIDIA GeForce RTX 4090'")
        report = self.report("--vram-limit", "12G", "--ram-limit", "512M", "--isa", "scalar")
        card = report["machine"]["cards"][0]
        self.assertEqual(card["name"], "NVIDIA GeForce RTX 4090")
        self.assertEqual((card["vram_bytes"], card["pcie_generation"], card["pcie_lanes"]), (12 << 30, 4, 8))
        self.assertEqual((report["machine"]["ram_bytes"], report["machine"]["isa"]), (512 << 20, "scalar"))
        self.assertEqual(
            report["files"][0]["download_bytes"], 37_623_740_192 + 28_800_138_432 + 1_910_000_000
        )
        self.assertIsNone(report["choice"])
        self.assertFalse((self.folder / "not made").exists())

    def test_it_advises_with_no_driver_or_a_broken_one(self):
        for script in (None, 'echo "NVIDIA-SMI has failed because it couldn\'t communicate"; exit 9'):
            if script:
                self.install_nvidia_smi(script)
            result = self.doctor("--ram-limit", "512M")
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertRegex(result.stdout, r"(?s)^Card .*\nRAM .*\(estimate\).*\n  strata-server hf:")

    def test_the_ram_is_measured(self):
        machine = self.report()["machine"]
        self.assertLessEqual(machine["ram_bytes"], os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        self.assertEqual(machine["ram_bytes_per_second"] > 0, machine["available_ram_bytes"] > 1 << 30)
        self.assertEqual(machine["drive_bytes_per_second"], 0)

    def test_the_drive_is_measured_on_the_largest_file(self):
        (self.folder / "README").write_text("small")
        (self.folder / "inner").mkdir()
        (self.folder / "inner/model.gguf").write_bytes(bytes(64 << 20))
        try:
            os.close(os.open(self.folder / "README", os.O_RDONLY | os.O_DIRECT))
        except OSError:
            self.skipTest("the temporary folder has no direct reads")
        machine = self.report(str(self.folder), "--ram-limit", "512M")["machine"]
        self.assertGreater(machine["drive_bytes_per_second"], 0)

    def test_only_a_complete_download_counts_as_downloaded(self):
        repository = self.folder / "not made/hub/models--ISTA-DASLab--Qwen3.8-Flash-Next-GSQ-RCO-GGUF"
        for quant, shard in (("IQ3_S", 1), ("IQ3_S", 2), ("Q2_0", 1)):
            folder = repository / "snapshots" / ("e" * 40) / quant
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"Qwen3.8-Flash-Next-GSQ-RCO-{quant}-0000{shard}-of-00002.gguf").write_bytes(b"GGUF")
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("e" * 40)
        self.assertEqual(self.report("--ram-limit", "512M")["machine"]["downloaded"], ["IQ3_S"])

    def test_a_missing_model_is_named(self):
        result = self.doctor(str(self.folder / "absent.gguf"))
        self.assertEqual(result.returncode, 1)
        self.assertIn("absent.gguf does not exist", result.stderr)


if __name__ == "__main__":
    unittest.main()
