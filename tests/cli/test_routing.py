"""--dump-routing and replay. Usage: test_routing.py PROGRAM"""

import itertools
import random
import unittest
from functools import cache

from program import ROOT, TINY, CliCase

SAMPLE = ROOT / "tests/data/traces/version-1.trace"


def lru_hits(windows, slots):
    held, hits = [], 0
    for selected in windows:
        hits += len(set(selected) & set(held))
        held = (selected + [expert for expert in held if expert not in selected])[:slots]
    return hits


def most_hits(windows, slots):
    """The most hits that any policy can get, found by trying every choice of what to keep."""

    @cache
    def best(at, held):
        if at == len(windows):
            return 0
        choices = sorted({*held, *windows[at]})
        kept = itertools.combinations(choices, min(slots, len(choices)))
        return len(set(held) & set(windows[at])) + max(best(at + 1, each) for each in kept)

    return best(0, ())


class Routing(CliCase):
    def hits(self, path, slots):
        policies = self.result("replay", path, "--expert-cache", slots)["policies"]
        return {name: figures["hits"] for name, figures in policies.items()}

    def trace(self, windows):
        path = self.folder / "trace"
        lines = ["0 " + ",".join(map(str, selected)) for selected in windows]
        path.write_bytes("\r\n".join(["\ufeffstrata-routing 1", "# A comment", *lines]).encode())
        return path

    def test_the_sample_as_worked_by_hand(self):
        # Each layer has two slots. In successive steps, layer 0 selects the experts {0,1}, {0,2}, {1,3} and
        # {0,2}, and layer 1 selects {2,3} and {1,2}.
        # LRU holds the previous step's experts: it hits expert 0 once in layer 0, and expert 2 in layer 1.
        # The static sets are {0,1} and {1,2}, which get 5 hits and 3 hits.
        # Belady keeps {0,1} in layer 0, where it hits experts 0, 1 and 0. In layer 1 it hits expert 2.
        result = self.result("replay", SAMPLE, "--expert-cache", 4)
        self.assertEqual((result["layers"], result["experts"], result["wants"]), (2, 8, 12))
        found = {name: (each["hits"], each["copies"]) for name, each in result["policies"].items()}
        for name, expected in {
            "lru": (2, 10),
            "ours-pcie": (2, 10),
            "static": (8, 0),
            "belady": (4, 4),
        }.items():
            self.assertEqual(found[name], expected, name)

    def test_our_cache_keeps_a_frequently_used_expert_through_a_scan(self):
        # Expert 0 is selected 11 times. Only LRU has evicted it before the last of those.
        hits = self.hits(self.trace([[0]] * 10 + [[1], [2], [0]]), 2)
        self.assertEqual(hits, {"ours-pcie": 10, "ours-cpu": 10, "lru": 9, "static": 12, "belady": 10})

    def test_lru_and_belady_on_random_traces(self):
        draw = random.Random(5)
        for slots in 0, 1, 2, 3, 5:
            windows = [draw.sample(range(7), 3) for _ in range(25)]
            hits = self.hits(self.trace(windows), slots)
            self.assertEqual(
                (hits["lru"], hits["belady"]), (lru_hits(windows, slots), most_hits(windows, slots))
            )
            self.assertLessEqual(max(hits["ours-pcie"], hits["ours-cpu"]), hits["belady"])

    def test_a_dump_has_every_selection_and_changes_no_answer(self):
        path = self.folder / "trace"
        words = "generate", TINY, "--tokens", "1,2,3", "--max-new", 9, "--temperature", 0, "--ignore-eos"
        for cached in [], ["--expert-cache", 4]:
            reply = self.result(*words, *cached, "--spec", 1, "--dump-routing", path)
            self.assertEqual(reply["tokens"], self.result(*words)["tokens"])
            replayed = self.result("replay", path)
            self.assertEqual(len(path.read_text().splitlines()), 1 + 8 * replayed["layers"])

        self.result(
            "eval",
            TINY,
            "--tokens",
            "1,2,3,4,5",
            "--expert-cache",
            4,
            "--routing",
            "tail-skip:1",
            "--dump-routing",
            path,
        )
        self.assertEqual(len(path.read_text().splitlines()), 1 + 4 * replayed["layers"])
        self.assertIn("~", path.read_text())

    def test_a_bad_trace_is_refused_with_its_line(self):
        path = self.folder / "trace"
        for cause, text in [
            ("record a routing trace", "strata-routing 2\n0 1\n"),
            ("no decode step", "strata-routing 1\n"),
            ("line 3", "strata-routing 1\n0 1\n0 1,\n"),
            ("4095", "strata-routing 1\n0 99999999999\n"),
            ("differ", "strata-routing 1\n0 1,2 3\n"),
        ]:
            with self.subTest(cause):
                path.write_text(text)
                self.refused(1, cause, "replay", path)

    def test_a_run_that_fails_leaves_an_earlier_trace(self):
        path = self.trace([[1]])
        before = path.read_bytes()
        self.refused(1, "absent", "generate", self.folder / "absent", "--tokens", 1, "--dump-routing", path)
        self.assertEqual(path.read_bytes(), before)


if __name__ == "__main__":
    unittest.main()
