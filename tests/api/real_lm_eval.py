"""Runs lm-eval's `local-completions` against the server. scripts/long/lm-eval starts it."""

import json
import math
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import harness
import numpy as np

QUESTIONS = [{"text": f"{number} + 1 =", "choices": [str(number), str(number + 1)]} for number in range(6)]
TASKS = {
    "choose": {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": 1,
        "metric_list": [{"metric": "acc"}],
    },
    "write": {
        "output_type": "generate_until",
        "doc_to_target": "{{choices[1]}}",
        "generation_kwargs": {"until": ["\n"], "max_gen_toks": 4},
        "metric_list": [{"metric": "exact_match"}],
    },
}


class LmEval(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.server = self.enterContext(harness.Server())
        self.arguments = {"model": "tiny", "base_url": self.server.url + "/v1/completions"}
        os.environ.update(HF_HOME=str(self.folder / "hf"), HF_HUB_OFFLINE="1", no_proxy="127.0.0.1")

    def test_the_command_runs_tasks_of_both_kinds(self):
        data = self.folder / "questions.jsonl"
        data.write_text("".join(json.dumps(each) + "\n" for each in QUESTIONS))
        common = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
        common |= {"test_split": "test", "doc_to_text": "text"}
        for name, task in TASKS.items():
            (self.folder / f"{name}.yaml").write_text(json.dumps({"task": name} | common | task))
        command = [sys.executable, "-m", "lm_eval", "--model", "local-completions", "--batch_size", "4"]
        command += ["--model_args", ",".join(f"{name}={value}" for name, value in self.arguments.items())]
        command += ["--include_path", self.folder, "--tasks", ",".join(TASKS), "--output_path", self.folder]
        subprocess.run(command, check=True)
        (report,) = self.folder.glob("**/results_*.json")
        counts = json.loads(report.read_text())["n-samples"]
        self.assertEqual({name: counts[name]["effective"] for name in TASKS}, dict.fromkeys(TASKS, 6))

    def test_log_likelihoods_are_those_of_transformers(self):
        from lm_eval.models.openai_completions import LocalCompletionsAPI

        tokens = [int(word) for word in (harness.MODELS / "qwen4exp.tokens").read_text().split(",")]
        logits = np.load(harness.MODELS / "qwen4exp.logits.npy").astype(float)
        scores = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        spans = [(1, 9), (10, 11), (20, 40)]
        requests = [(None, tokens[:first], tokens[first:end]) for first, end in spans]
        model = LocalCompletionsAPI(**self.arguments, batch_size=3)
        for (first, end), (ours, _) in zip(spans, model._loglikelihood_tokens(requests), strict=True):
            expected = sum(scores[at - 1, tokens[at]] for at in range(first, end))
            self.assertAlmostEqual(ours, expected, delta=0.15 * math.sqrt(end - first))


if __name__ == "__main__":
    harness.main()
