"""strata-cli as its users run it. Usage: test_cli.py PROGRAM"""

import json
import math
import os
import re
import shutil
import struct
import subprocess
import sys
import unittest
from pathlib import Path

from program import MODELS, PROGRAM, ROOT, TINY, CliCase, run

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from gguf_file import rename_tokens, string_value, uint32_value, write_gguf
from npy import read_npy


def write_flash_next_header(path):
    """A GGUF with no tensors, and only the keys that identify Flash-Next."""
    counts = {"block_count": 48, "embedding_length": 2560, "expert_count": 512}
    keys = {"general.architecture": string_value("qwen4exp")}
    keys |= {f"qwen4exp.{name}": uint32_value(count) for name, count in counts.items()}
    write_gguf(path, keys, {})


def runnable_checkpoint(folder):
    """The tiny Qwen3 checkpoint with its heads joined in pairs, since the engine needs heads of 32."""
    shutil.copytree(ROOT / "tests/data/checkpoints/qwen3", folder)
    config, weights = folder / "config.json", folder / "model.safetensors"
    heads = {"head_dim": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    config.write_text(json.dumps(json.loads(config.read_text()) | heads))
    stored = weights.read_bytes()
    start = 8 + int.from_bytes(stored[:8], "little")
    tensors, data = json.loads(stored[8:start]), b""
    del tensors["__metadata__"]
    for name, tensor in tensors.items():
        values = stored[start:][slice(*tensor["data_offsets"])]
        if name.endswith(("q_norm.weight", "k_norm.weight")):
            tensor["shape"], values = [32], values * 2
        tensor["data_offsets"] = [len(data), len(data) + len(values)]
        data += values
    header = json.dumps(tensors).encode()
    weights.write_bytes(struct.pack("<Q", len(header)) + header + data)
    return folder


class Cli(CliCase):
    def test_logits_match_the_golden_in_prefill_and_decode(self):
        expected, shape = read_npy(MODELS / "qwen3moe.logits.npy")
        tokens, out = (MODELS / "qwen3moe.tokens").read_text(), self.folder / "logits.npy"
        for path in "prefill", "decode":
            self.result("logits", TINY, "--tokens", tokens, "--out", out, "--path", path)
            actual, actual_shape = read_npy(out)
            self.assertEqual(actual_shape, shape)
            self.assertLess(max(map(math.dist, expected, actual)), 0.1 * math.sqrt(shape[1]))

    def test_generate_continues_tokens_as_the_golden_does(self):
        last = read_npy(MODELS / "qwen3moe.logits.npy")[0][-1]
        tokens = (MODELS / "qwen3moe.tokens").read_text()
        reply = self.result(
            "generate", TINY, "--tokens", tokens, "--max-new", 5, "--temperature", 0, "--ignore-eos"
        )
        self.assertEqual(len(reply["tokens"]), 5)
        self.assertEqual(reply["tokens"][0], last.index(max(last)))
        self.assertEqual(reply["timings"]["prompt_tokens"], tokens.count(",") + 1)

    def test_a_seed_repeats_a_reply_and_the_stream_equals_the_json(self):
        words = "generate", TINY, "--prompt", "Hi", "--max-new", 20, "--ignore-eos", "--seed"
        reply = self.result(*words, 1)
        self.assertNotEqual(reply["tokens"], self.result(*words, 2)["tokens"])
        self.assertEqual(run(*words, 1).stdout.splitlines(), (reply["text"] + "\n").splitlines())

    def test_without_thinking_sampling_follows_qwens_advice_as_in_the_server(self):
        def tokens(*words):
            common = "--no-thinking", "--prompt", "Hi", "--max-new", 60, "--ignore-eos", "--seed", 1
            return self.result("generate", MODELS / "qwen4exp.gguf", *common, *words)["tokens"]

        advice = "--temperature", 0.7, "--top-p", 0.8, "--top-k", 20, "--presence-penalty", 1.5
        self.assertEqual(tokens(), tokens(*advice))
        self.assertNotEqual(tokens(), tokens("--top-p", 0.95, "--presence-penalty", 0))

    def test_a_checkpoints_generation_config_holds_with_and_without_thinking(self):
        model = runnable_checkpoint(self.folder / "checkpoint")
        advice = {"temperature": 0.25, "presence_penalty": 0.5, "frequency_penalty": 0.25}
        (model / "generation_config.json").write_text(json.dumps(advice))
        template = self.folder / "template.jinja"
        template.write_text("{{ messages[0].content }}<think>{{ '</think>' if enable_thinking is false }}")

        def tokens(*words):
            common = (
                "--chat-template",
                template,
                "--prompt",
                "Hi",
                "--max-new",
                60,
                "--ignore-eos",
                "--seed",
                1,
            )
            cache = {"HF_ASSETS_CACHE": str(self.folder / "assets")}
            return self.result("generate", model, *common, *words, env=cache)["tokens"]

        typed = "--temperature", 0.25, "--top-p", 0.95, "--presence-penalty", 0.5, "--frequency-penalty", 0.25
        for thinking in [], ["--no-thinking"]:
            self.assertEqual(tokens(*thinking), tokens(*thinking, *typed))
            self.assertNotEqual(tokens(*thinking), tokens(*thinking, "--presence-penalty", 0))

    def test_thinking_is_closed_in_time_to_leave_room_for_an_answer(self):
        template = self.folder / "thinks.jinja"
        template.write_text("{{ messages[0].content }}<think>")
        (letter,) = self.result("tokenize", TINY, "--prompt", "a")["tokens"]
        # The bias makes the model say "a" for ever, so it would never close its thinking by itself.
        common = TINY, "--chat-template", template, "--logit-bias", f"{letter}:100", "--temperature", 0

        def thinking_and_answer(command, *words):
            text = self.result(command, *common, *words, stdin="Hi\n")["text"]
            return tuple(part.strip() for part in text.split("</think>"))

        # The manual's rule: a reply of under 1,024 tokens keeps half of them for the answer.
        for words in ["generate", "--prompt", "Hi"], ["chat"]:
            with self.subTest(words[0]):
                thinking, answer = thinking_and_answer(*words, "--max-new", 60)
                self.assertEqual(thinking, "a" * 30)
                self.assertRegex(answer, "^a+$")
                self.assertEqual(thinking_and_answer(*words, "--max-new", 60, "--no-thinking")[0], "")
                self.assertRegex(thinking_and_answer(*words, "--max-context", 80)[1], "^a+$")
        raw = thinking_and_answer("generate", "--raw", "--prompt", "Hi<think>", "--max-new", 60)
        self.assertEqual(raw, ("a" * 60,))

    def test_every_familys_thinking_is_set_off_in_the_same_way(self):
        # Harmony's header is recognised only if its tags are tokens.
        template, model = self.folder / "family.jinja", self.folder / "family.gguf"
        qwen = "<tool_call>", "</tool_call>", "<tool_response>"
        rename_tokens(TINY, model, qwen, ("<|channel|>", "<|message|>", "<|channel>thought"))
        (letter,) = self.result("tokenize", TINY, "--prompt", "a")["tokens"]
        common = model, "--chat-template", template, "--logit-bias", f"{letter}:100", "--max-new", 120
        # Each comment has the tags by which the family is recognised, and each prompt opens the thinking.
        for family, tags, opening in [
            ("gpt-oss", "<|start|>", "<|channel|>analysis<|message|>"),
            ("Gemma 4", "<|tool_call>", "<|channel>thought"),
            ("GLM", "<tool_call><arg_key>", "<think>"),
        ]:
            template.write_text("{# " + tags + " #}{{ messages[0].content }}" + opening)
            for command, *words in ["generate", "--prompt", "Hi"], ["chat"]:
                with self.subTest(family=family, command=command):
                    printed = run(command, *common, *words, stdin="Hi\n").stdout
                    self.assertRegex(printed, r"\Aa+\n</think>\n\na+\n\Z")
                    self.assertEqual(
                        self.result(command, *common, *words, stdin="Hi\n")["text"], printed[:-1]
                    )

        # This time the model opens the thinking itself.
        template.write_text("{# <|tool_call> <channel|> #}{{ messages[0].content }}")
        (opening,) = self.result("tokenize", model, "--prompt", "<|channel>thought")["tokens"]
        words = model, "--chat-template", template, "--logit-bias", f"{opening}:100", "--max-new", 60
        self.assertRegex(run("generate", *words, "--prompt", "Hi").stdout, r"\A<think>\n.+\n</think>\n\n")

    def test_a_model_that_does_not_fit_is_told_its_large_items(self):
        words = "plan", TINY, "--max-context", "128k", "--ram-limit", "200M"
        # A layer has 8 experts, each of three Q4_0 matrices of 128 x 32, at 18 bytes for 32 weights.
        layer = 8 * 3 * 128 * 18 // 1024
        items = r"KiB of dense weights, 256 MiB for a context of 131072, {}\d+ .iB of working buffers"
        staging = f"{layer} KiB for one layer's experts in prefill, "
        self.assertRegex(run(*words, "--expert-cache", 8).stderr, items.format(staging))
        self.assertRegex(run(*words).stderr, items.format(""))

    def test_a_presence_penalty_spares_the_prompts_tokens(self):
        words = "--tokens", "5,5", "--logit-bias", "5:50", "--presence-penalty", 100, "--temperature", 0
        first, second = self.result("generate", TINY, *words, "--max-new", 2, "--ignore-eos")["tokens"]
        self.assertEqual(first, 5)
        self.assertNotEqual(second, 5)

    def test_dry_xtc_and_typical_p_take_llama_cpp_s_flags(self):
        (seven,) = self.result("tokenize", TINY, "--prompt", "7")["tokens"]

        def sevens(*words):
            common = "--tokens", 5, "--logit-bias", f"{seven}:30", "--max-new", 12, "--temperature", 0
            return self.result("generate", TINY, *common, "--ignore-eos", *words)["tokens"].count(seven)

        self.assertLess(sevens("--dry-multiplier", 5), 12)
        for words in [
            ("--dry-sequence-breaker", "7", "--dry-sequence-breaker", "\\n"),
            ("--dry-allowed-length", 12),
            ("--dry-penalty-last-n", 0),
            ("--dry-base", 1),
        ]:
            self.assertEqual(sevens("--dry-multiplier", 5, *words), 12, words)
        self.assertEqual(sevens("--xtc-probability", 1, "--xtc-threshold", 0, "--top-p", 1), 0)
        flat = "generate", TINY, "--tokens", 5, "--max-new", 12, "--temperature", 0, "--top-k", 0
        self.assertNotEqual(self.result(*flat)["tokens"], self.result(*flat, "--typical", 0.1)["tokens"])

    def test_tokenize_takes_a_file_byte_for_byte(self):
        path, text = self.folder / "prompt.txt", "\ufeffcafé\r\n<|im_end|>"
        path.write_bytes(text.encode())
        tokens = self.result("tokenize", TINY, "--prompt-file", path)["tokens"]
        self.assertEqual(tokens, self.result("tokenize", TINY, "--prompt", text)["tokens"])
        self.assertGreater(len(tokens), len(self.result("tokenize", TINY, "--prompt", text[1:])["tokens"]))
        self.assertEqual(tokens[-1], 498)

    def test_a_chat_turn_is_the_same_however_it_was_saved(self):
        path = self.folder / "prompt.txt"
        words = "generate", TINY, "--max-new", 6, "--temperature", 0
        typed = self.result(*words, "--prompt", "oné\ntwo")
        for encoding in "utf-8", "utf-16-le":
            path.write_bytes("\ufeffoné\r\ntwo".encode(encoding))
            saved = self.result(*words, "--prompt-file", path)
            self.assertEqual(saved["tokens"], typed["tokens"])
            self.assertEqual(saved["timings"]["prompt_tokens"], typed["timings"]["prompt_tokens"])

    def test_a_prompt_may_come_through_a_pipe(self):
        text, piped = "café " * 1000, ("--prompt-file", "/dev/stdin")
        self.assertEqual(
            self.result("tokenize", TINY, *piped, stdin=text), self.result("tokenize", TINY, "--prompt", text)
        )
        words = "generate", TINY, "--max-new", 6, "--temperature", 0
        typed = self.result(*words, "--prompt", "Hi")["tokens"]
        self.assertEqual(self.result(*words, *piped, stdin="\ufeffHi")["tokens"], typed)
        self.refused(1, "64", "tokenize", TINY, *piped, stdin="x" * ((64 << 20) + 1))

    def test_pack_leaves_one_file_where_the_engine_finds_it(self):
        model = shutil.copy(TINY, self.folder)
        pack = Path(self.result("pack", model)["path"])
        self.assertEqual(sorted(self.folder.iterdir()), [pack, Path(model)])
        words = "generate", model, "--tokens", 1, "--max-new", 1
        self.assertNotIn("the pack is not used", run(*words).stderr)
        pack.write_bytes(pack.read_bytes()[:5000])
        self.assertIn("the pack is not used", run(*words).stderr)

    def test_a_chat_template_overrides_the_models_own(self):
        path = self.folder / "bare.jinja"
        path.write_text("{{ messages[0].content }}")
        words = "generate", TINY, "--prompt", "Hello", "--max-new", 6, "--temperature", 0
        raw = self.result(*words, "--raw")["tokens"]
        self.assertEqual(self.result(*words, "--chat-template", path)["tokens"], raw)
        self.assertNotEqual(self.result(*words)["tokens"], raw)

    def test_chat_keeps_its_history_until_cleared(self):
        done = run("chat", TINY, "--json", "--max-new", 4, stdin="\ufeffone\r\ntwo\n/clear\none\n")
        turns = [json.loads(line)["timings"] for line in done.stdout.split("\n")[:-1]]
        first, second, third = (turn["prompt_tokens"] + turn["reused_tokens"] for turn in turns)
        self.assertGreater(second, first)
        self.assertGreater(turns[1]["reused_tokens"], 0)
        self.assertEqual(third, first)

    def test_chat_reads_piped_utf_16(self):
        def replies(encoding):
            words = PROGRAM, "chat", TINY, "--json", "--max-new", "4", "--temperature", "0", "--threads", "1"
            typed = "\ufeffcafé 上\r\ntwo\r\n".encode(encoding)
            done = subprocess.run(
                [*words, "--device", "cpu", "--expert-profile", "none"],
                input=typed,
                capture_output=True,
                check=True,
            )
            return [json.loads(line)["tokens"] for line in done.stdout.splitlines()]

        self.assertEqual(len(replies("utf-8")), 2)
        for encoding in "utf-16-le", "utf-16-be":
            self.assertEqual(replies(encoding), replies("utf-8"))

    def test_chat_prefills_nothing_twice_for_a_model_with_recurrent_state(self):
        model = MODELS / "qwen4exp.gguf"
        if self.result("plan", model)["bytes"]["available_ram"] < 3 << 30:
            self.skipTest("there is no RAM to keep conversations in")
        words = "chat", model, "--json", "--no-thinking", "--seed", 1, "--temperature", 2
        done = run(*words, "--logit-bias", "498:10", stdin="one\ntwo\n/clear\none\n")
        first, second, again = map(json.loads, done.stdout.split("\n")[:-1])
        opening = first["timings"]["prompt_tokens"]
        self.assertEqual(first["finish"], "stop")
        self.assertEqual(second["timings"]["reused_tokens"], opening + len(first["tokens"]))
        self.assertGreater(again["timings"]["reused_tokens"], 0)
        self.assertEqual(again["tokens"], first["tokens"])

    def test_pull_fetches_the_draft_layer_for_a_run_offline(self):
        repository = self.folder / "repos/unsloth/Qwen3.8-Flash-Next-GGUF"
        (repository / "MTP").mkdir(parents=True)
        (repository / "MTP/mtp-Qwen3.8-Flash-Next-shared-Q4_K_M.gguf").write_text("the layer")
        write_flash_next_header(repository / "model-Q2_0.gguf")
        (self.folder / "faults").touch()
        words = "pull", "hf:unsloth/Qwen3.8-Flash-Next-GGUF"
        offline = {"HF_HUB_CACHE": str(self.folder / "cache"), "HF_TOKEN": "none", "no_proxy": "127.0.0.1"}
        command = [sys.executable, ROOT / "tests/hub/mock_hub.py", self.folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as hub:
            online = offline | {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.stdout.readline()}
            self.assertIsNone(self.result(*words, "--spec", 1, env=online)["draft_layer"])
            self.assertNotIn("mtp-", (self.folder / "log").read_text())
            pulled = self.result(*words, env=online)
        self.assertEqual(Path(pulled["draft_layer"]).read_text(), "the layer")
        self.assertEqual(self.result(*words, env=offline), pulled)

    def test_inspect_plan_and_bench_describe_the_model(self):
        shard = MODELS / "qwen4exp-mixed-00002-of-00003.gguf"
        described = self.result("inspect", shard)
        self.assertEqual(len(described["shards"]), 3)
        self.assertEqual(len(described["formats"]), 17)
        plan = self.result("plan", shard, "--expert-cache", 8, "--storage", "MMAP", "--ram-limit", "1.5g")
        self.assertEqual((plan["experts"], plan["cache_slots"], plan["storage"]), (48, 8, "mmap"))
        self.assertEqual(plan["bytes"]["available_ram"], 3 << 29)
        (work,) = self.result("bench", TINY, "--workloads", 40, "--new-tokens", 4)["workloads"]
        self.assertEqual([each["timings"]["prompt_tokens"] for each in work["runs"]], [40] * 3)

    def test_bench_checks_replies_with_one_client_and_with_several(self):
        for index, prompt in enumerate(["One", "Two"]):
            for kind in "chat", "turn":
                (self.folder / f"{kind}-{index}.txt").write_text(prompt)
                (self.folder / f"{kind}-{index}.reply.txt").write_text("Random weights never say this.")
        words = "bench", TINY, "--workloads", "chat", "--repeats", 2, "--clients", 2, "--new-tokens", 16
        unchecked = self.result(*words, "--batch", 2)["workloads"]
        self.assertEqual(
            [(each["workload"], each["right"]) for each in unchecked], [("chat", None), ("2 clients", None)]
        )
        wrong = run(*words, "--batch", 2, "--prompts", self.folder)
        self.assertEqual((wrong.returncode, wrong.stdout.count("WRONG")), (1, 2))
        self.refused(2, "raise --batch or --new-tokens", *words, "--batch", 1)

    def test_bench_lengthens_an_unset_context_up_to_the_trained_length(self):
        def trained_on(length):
            return b"context_length" + struct.pack("<II", 4, length)

        longer, words = self.folder / "longer.gguf", ("--repeats", 1, "--new-tokens", 2, "--workloads")
        longer.write_bytes(TINY.read_bytes().replace(trained_on(32768), trained_on(65536)))
        self.refused(2, "a context of 131074, not 65536", "bench", longer, *words, "128k")
        self.refused(
            2, "a context of 17194, not 17000", "bench", TINY, *words, "agent", "--max-context", 17000
        )

    def test_eval_gives_the_goldens_perplexity_and_the_cost_of_a_lossy_setting(self):
        tokens = (MODELS / "qwen3moe.tokens").read_text()
        rows = read_npy(MODELS / "qwen3moe.logits.npy")[0]
        surprises = [
            math.log(sum(map(math.exp, row))) - row[int(token)]
            for row, token in zip(rows[:-1], tokens.split(",")[1:], strict=True)
        ]
        words = "eval", TINY, "--tokens", tokens, "--expert-cache", 4, "--routing"
        lossy = self.result(*words, "tail-skip:1")
        expected = sum(surprises) / len(surprises)
        self.assertAlmostEqual(math.log(lossy["exact"]["perplexity"]), expected, delta=0.02)
        self.assertGreater(lossy["setting"]["mean_kl"], 0.01)
        self.assertLess(lossy["setting"]["misses_per_token"], lossy["exact"]["misses_per_token"])
        harmless = self.result(*words, "tail-skip:16")["setting"]
        self.assertEqual((harmless["max_kl"], harmless["top1_agreement"]), (0, 1))

    def test_a_draft_layer_beside_the_model_is_found(self):
        done = run("generate", MODELS / "qwen4exp.gguf", "--tokens", 1, "--max-new", 4)
        self.assertIn("MTP", done.stderr)

    def test_other_engines_names_a_config_and_variables_reach_the_engine(self):
        words = "--temperature", 0, "--max-new", 5, "--prompt", "-x"
        expected = self.result("generate", TINY, *words)["tokens"]
        done = run("generate", "-m", TINY, "--temp", 0, "-n", 5, "-p", "-x", "-ngl", 99, "--json")
        self.assertEqual(json.loads(done.stdout)["tokens"], expected)
        self.assertEqual(done.stderr.count("-ngl is not needed"), 1)

        config = shutil.copy(ROOT / "tests/data/configs/strata-q2_0.json", self.folder)
        (self.folder / "install/Strata-data/models").mkdir(parents=True)
        shutil.copy(MODELS / "qwen4exp.gguf", self.folder / "install/Strata-data/models/modèle Q2_0.gguf")
        plan = self.result("plan", "--config", config, env={"STRATA_EXPERT_CACHE": "8"})
        self.assertEqual((plan["context"], plan["cache_slots"]), (1024, 8))

    def test_a_config_sets_the_same_defaults_as_for_the_server(self):
        (self.folder / "t.jinja").write_text("{{ enable_thinking }},{{ reasoning_effort }},{{ word }}<think>")
        (letter,) = self.result("tokenize", TINY, "--prompt", "a")["tokens"]
        config = self.folder / "config.json"
        common = {"chat_template": "t.jinja", "max_tokens": 40, "temperature": 0}

        def reply(keys, *words):
            config.write_text(json.dumps(common | keys))
            done = run("generate", TINY, "--config", config, "--prompt", "Hi", "--json", *words)
            self.assertNotIn("unknown", done.stderr)
            return json.loads(done.stdout)

        for keys, prompt in [
            ({"reasoning_effort": "low"}, "True,low,<think>"),
            ({"chat_template_kwargs": {"reasoning_effort": "high", "word": "w"}}, "True,high,w<think>"),
        ]:
            raw = self.result(
                "generate", TINY, "--raw", "--prompt", prompt, "--max-new", 9, "--temperature", 0
            )
            self.assertEqual(reply(keys)["tokens"][:9], raw["tokens"])

        common["logit_bias"] = f"{letter}:100"
        for keys, thought in [
            ({}, 20),
            ({"reasoning_budget_tokens": 3}, 3),
            ({"thinking_budget_tokens": 4}, 4),
            ({"reasoning_budget_tokens": 0}, 20),
            ({"reasoning_effort": "none"}, 0),
            ({"chat_template_kwargs": {"enable_thinking": False}}, 0),
        ]:
            self.assertEqual(reply(keys)["text"].split("</think>")[0].strip(), "a" * thought, keys)
        self.assertEqual([len(reply({}, *words)["tokens"]) for words in ([], ["--max-new", 5])], [40, 5])
        self.assertGreater(len(reply({"max_tokens": 0}, "--max-context", 99)["tokens"]), 40)

    def test_a_key_for_another_command_draws_no_warning(self):
        config = self.folder / "config.json"
        config.write_text('{"reasoning_effort": "low", "chat_template": "t.jinja"}')
        self.assertNotIn("unknown", run("plan", TINY, "--config", config).stderr)

    def test_a_config_may_list_biases(self):
        config = self.folder / "biases.json"
        config.write_text('{"logit_bias": ["7:100", "9:100"]}')
        words = "--config", config, "--tokens", 1, "--max-new", 12, "--temperature", 5, "--seed", 1
        self.assertEqual(set(self.result("generate", TINY, *words)["tokens"]), {7, 9})

    def test_a_misspelt_command_or_flag_gets_a_suggestion(self):
        self.refused(2, "did you mean generate?", "genrate", TINY)
        self.refused(2, "did you mean --max-context?", "plan", TINY, "--max-contxt", 9)

    def test_wrong_usage_is_one_line_and_status_2(self):
        for cause, *words in [
            ("--prompt",),
            ("0 to 511", "--tokens", "1,512"),
            ("--tokens", "--tokens", "1,,2"),
            ("--max-context", "--tokens", "1,2,3", "--max-context", 3),
            ("--storage", "--tokens", 1, "--storage", "tape"),
            ("--routing", "--tokens", 1, "--routing", "tail-skip:0"),
            ("12G", "--tokens", 1, "--vram-limit", 12),
            ("--spec", "--tokens", 1, "--spec", 9),
            ("temperature", "--tokens", 1, "--temperature", -1),
            ("--max-new", "--tokens", 1, "--max-new", -5),
            ("--logit-bias", "--tokens", 1, "--logit-bias", "5:much"),
            ("--system", "--prompt", "Hi", "--raw", "--system", "Be brief"),
            ("--frobnicate", "--frobnicate"),
        ]:
            with self.subTest(cause):
                self.refused(2, cause, "generate", TINY, *words)
        self.refused(2, "--path", "logits", TINY, "--tokens", 1, "--out", self.folder / "x", "--path", "fast")
        self.refused(2, "hf:OWNER/REPO", "pull", "https://huggingface.co/owner/repo")

    def test_an_output_never_overwrites_a_file_of_another_kind(self):
        story, pipe = self.folder / "story.txt", self.folder / "pipe"
        story.write_text("Once upon a time")
        self.refused(1, "is there already", "logits", TINY, "--tokens", 1, "--out", story)
        self.refused(1, "is there already", "eval", TINY, "--prompt-file", story, "--dump-routing", story)
        self.assertEqual(story.read_text(), "Once upon a time")
        if hasattr(os, "mkfifo"):
            os.mkfifo(pipe)
            self.refused(1, "not a plain file", "logits", TINY, "--tokens", 1, "--out", pipe)
            self.assertTrue(pipe.is_fifo())

    def test_a_prompt_in_another_encoding_is_decoded_correctly_or_refused(self):
        path = self.folder / "prompt.txt"
        words = ["generate", TINY, "--prompt-file", path, "--max-new", 2, "--temperature", 0]
        path.write_text("café naïve", encoding="utf-8")
        expected = self.result(*words, "--top-k", -1, "--repeat-last-n", -1)["tokens"]
        path.write_text("\ufeffcafé naïve", encoding="utf-16-be")
        self.assertEqual(self.result(*words)["tokens"], expected)
        for encoding in ("cp1252", "utf-16-le"):
            path.write_text("café naïve", encoding=encoding)
            self.refused(1, "save it as UTF-8", *words)

    def test_eval_counts_an_extended_context_as_lossy(self):
        words = ["eval", MODELS / "llama.gguf", "--tokens", "5,6,7,8,9,10"]
        stretched = self.result(*words, "--max-context", 131072)
        self.assertEqual(stretched["exact"], self.result(*words)["exact"])
        self.assertGreater(stretched["setting"]["mean_kl"], 0)

    def test_a_bad_file_is_one_line_and_status_1(self):
        whole, path = TINY.read_bytes(), self.folder / "model.gguf"
        for cause, data in [
            ("model.gguf", whole[:-1000]),
            ("LFS", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"),
            ("qwen9moe", whole.replace(b"qwen3moe", b"qwen9moe")),
            ("model.gguf", whole[:8] + b"\xff" * 16 + whole[24:]),
        ]:
            with self.subTest(cause):
                path.write_bytes(data)
                self.refused(1, cause, "generate", path, "--tokens", 1)
        first = shutil.copy(MODELS / "qwen4exp-mixed-00001-of-00003.gguf", self.folder)
        self.refused(1, "00002-of-00003", "generate", first, "--tokens", 1)

    def test_output_that_cannot_be_written_is_a_failure(self):
        with Path("/dev/full").open("w") as full:
            self.refused(1, "stdout", "tokenize", TINY, "--prompt", "x", stdout=full)
        self.refused(1, "absent", "logits", TINY, "--tokens", 1, "--out", self.folder / "absent/x.npy")

    def test_the_manual_names_every_flag(self):
        manual = (ROOT / "docs/command-line.md").read_text()
        commands = re.findall(r"^  ([a-z]+) ", run("--help").stdout, re.MULTILINE)
        self.assertIn("generate", commands)
        for command in commands:
            self.assertIn(f"| `{command}` |", manual)
            for flag in re.findall(r"^  (--[a-z-]+)", run(command, "--help").stdout, re.MULTILINE):
                self.assertRegex(manual, f"`{flag}[` ]")


if __name__ == "__main__":
    unittest.main()
