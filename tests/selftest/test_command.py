"""strata-cli selftest, as a user runs it. The arguments are the program and its back end."""

import json
import os
import subprocess
import sys
import unittest

PROGRAM, BACKEND = sys.argv[1:3]
OPERATIONS = {
    "embed",
    "project",
    "project heads",
    "add residual",
    "norm",
    "hyper-connection",
    "ngram",
    "delta",
    "attention",
    "draft input",
    "top-k",
}
OPERATIONS |= {"route", "experts", "host experts", "combine"}
ONLY_IN_DECODE = {"fetch", "memory", "host threads", "shortlist"}
ONLY_IN_PREFILL = {"tower input", "tower block", "tower output"}


def selftest(*options, **variables):
    command = [PROGRAM, "selftest", "--threads", "2", *options]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, check=False)


class Selftest(unittest.TestCase):
    def test_every_operation_passes_in_both_passes(self):
        done = selftest("--json", "--device", "cpu")
        self.assertEqual(done.returncode, 0, done.stdout)
        result = json.loads(done.stdout)
        self.assertTrue(result["passed"])
        for device in result["devices"]:
            for kind, own in (("decode", ONLY_IN_DECODE), ("prompt", ONLY_IN_PREFILL)):
                self.assertEqual(
                    {case["operation"] for case in device["cases"] if case["pass"] == kind}, OPERATIONS | own
                )

    def test_the_text_names_the_build_and_respects_the_isa_limit(self):
        done = selftest("--device", "cpu", "--isa", "scalar")
        self.assertEqual(done.returncode, 0, done.stdout)
        self.assertRegex(done.stdout, r"^Strata \d+\.\d+")
        self.assertIn("CPU, scalar, 2 threads", done.stdout)
        self.assertNotIn("avx", done.stdout)

    @unittest.skipIf(BACKEND == "cpu", "this build has no GPU back end")
    def test_a_missing_card_says_how_to_run_without_it(self):
        done = selftest(CUDA_VISIBLE_DEVICES="-1", HIP_VISIBLE_DEVICES="-1", ONEAPI_DEVICE_SELECTOR="!*:*")
        self.assertEqual(done.returncode, 1)
        self.assertIn("--device cpu", done.stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
