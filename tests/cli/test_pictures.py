"""strata-cli with pictures. Usage: test_pictures.py PROGRAM"""

import json
import math
import shutil
import statistics
import sys
import unittest
from pathlib import Path

from program import MODELS, ROOT, CliCase, run

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from npy import read_npy

VISION = ROOT / "tests/data/vision"
SEEING = MODELS / "qwen4exp.gguf", "--mmproj", VISION / "mmproj-qwen4exp.gguf"
# These have 18 and 24 tokens.
RGB, ALPHA = VISION / "qwen4exp-rgb.png", VISION / "qwen4exp-alpha.png"


def divergence(golden, actual):
    def log_softmax(row):
        total = math.log(sum(math.exp(value) for value in row))
        return [value - total for value in row]

    return sum(math.exp(p) * (p - q) for p, q in zip(log_softmax(golden), log_softmax(actual), strict=True))


class Pictures(CliCase):
    def prompt_tokens(self, *words):
        return self.result("generate", *words, "--max-new", 1)["timings"]["prompt_tokens"]

    def test_logits_match_transformers_in_prefill_and_decode(self):
        out = self.folder / "logits.npy"
        for case in json.loads((VISION / "cases.json").read_text())["cases"]:
            expected, shape = read_npy(VISION / case["logits"])
            words = [VISION / case["model"], "--mmproj", VISION / case["mmproj"], "--out", out]
            words += ["--tokens", (VISION / case["tokens"]).read_text()]
            words += [word for name in case["images"] for word in ("--image", VISION / name)]
            for path in "prefill", "decode":
                with self.subTest(case["name"], path=path):
                    self.assertEqual(self.result("logits", *words, "--path", path)["rows"], case["rows"])
                    actual, actual_shape = read_npy(out)
                    self.assertEqual(actual_shape, shape)
                    rows = list(map(divergence, expected, actual))
                    self.assertLessEqual(statistics.median(rows), case["threshold"]["median_kl"])
                    self.assertLessEqual(statistics.mean(rows), case["threshold"]["mean_kl"])

    def test_generate_takes_pictures_with_every_kind_of_prompt(self):
        both = "--image", RGB, "--image", ALPHA
        alone = self.prompt_tokens(*SEEING, "--prompt", "Hi")
        self.assertEqual(self.prompt_tokens(*SEEING, "--prompt", "Hi", *both), alone + 18 + 24 + 4)
        self.assertEqual(self.prompt_tokens(*SEEING, "--tokens", "501,7,501", *both), 18 + 1 + 24)
        self.assertEqual(
            self.prompt_tokens(*SEEING, "--raw", "--prompt", "<|image_pad|>", "--image", RGB), 18
        )
        smaller = "--image-max-tokens", 8, "--image", RGB
        self.assertLessEqual(self.prompt_tokens(*SEEING, "--tokens", 501, *smaller), 8)

    def test_chat_encodes_each_picture_once(self):
        typed = f'One\n/image "{ALPHA}"\nTwo\n/image missing.png\nThree\n'
        done = run("chat", *SEEING, "--image", RGB, "--max-new", 2, "--json", stdin=typed)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("missing.png", done.stderr)
        replies = [json.loads(line) for line in done.stdout.splitlines()]
        self.assertEqual([reply["timings"]["encoded_images"] for reply in replies], [1, 1, 0])

    def test_a_tower_beside_the_model_is_used_unless_it_is_turned_off(self):
        shutil.copy(SEEING[0], self.folder)
        shutil.copy(SEEING[2], self.folder / "mmproj-F16.gguf")
        asked = self.folder, "--tokens", 501, "--image", RGB
        self.assertEqual(self.prompt_tokens(*asked), 18)
        for off in ["--mmproj", "none"], ["--no-mmproj"]:
            self.refused(2, "cannot see pictures; give its tower with --mmproj", "generate", *asked, *off)

    def test_bad_pictures_are_refused(self):
        self.refused(
            2,
            "2 <|image_pad|> tokens for 1 picture",
            "generate",
            *SEEING,
            "--tokens",
            "501,501",
            "--image",
            RGB,
        )
        cases = VISION / "cases.json"
        self.refused(
            2, f"{cases} is in an unknown format", "generate", *SEEING, "--prompt", "Hi", "--image", cases
        )


if __name__ == "__main__":
    unittest.main()
