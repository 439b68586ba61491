"""Options, status routes, and loading and unloading the model."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

import harness
from harness import CHAT, DEADLINE, MODELS, ROOT, Server, chat, wait_for
from prometheus_client.parser import text_string_to_metric_families

TINY = MODELS / "qwen4exp.gguf"


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="strata tést ")))

    def refused(self, reply, status, cause):
        self.assertEqual(reply.status, status, reply.text)
        self.assertIn(cause, reply.json["error"]["message"])


class Options(Case):
    def run_program(self, *words):
        command = [str(word) for word in (harness.program, *words)]
        environment = harness.clean_environment(self.folder)
        return subprocess.run(
            command,
            capture_output=True,
            encoding="utf-8",
            env=environment,
            timeout=harness.DEADLINE,
            check=False,
        )

    def test_what_cannot_start_says_why_in_its_last_line(self):
        with Server("--lazy") as other:
            for status, cause, words in [
                (2, "no model", []),
                (2, "--port", [TINY, "--port", "99999"]),
                (2, "idle-unload", [TINY, "--idle-unlod", "5"]),
                (2, "key is empty", [TINY, "--api-key", ""]),
                (2, "--allow-keyless", [TINY, "--host", "0.0.0.0", "--port", 0]),
                (2, "evenly", [TINY, "--replicas", 2, "--gpus", "0,1,2"]),
                (2, "CPU 4095", [TINY, "--aux-cpus", 4095]),
                (1, "--port", [TINY, "--port", other.port]),
                (1, "absent.gguf", [self.folder / "absent.gguf"]),
                (1, "--ram-limit", [TINY, "--port", 0, "--device", "cpu", "--ram-limit", "1M"]),
            ]:
                with self.subTest(words):
                    done = self.run_program(*words)
                    self.assertEqual(done.returncode, status, done.stderr)
                    self.assertIn(cause, done.stderr.splitlines()[-1])

    def test_the_manual_lists_every_option_with_its_default(self):
        listing = self.run_program("--help").stdout.split("Server:\n")[1].split("\n\n")[0]
        options = re.findall(r"  (--.*)\n +(.*)", listing)
        self.assertGreater(len(options), 30)
        manual = (ROOT / "docs/server.md").read_text(encoding="utf-8")
        for flag, meaning in options:
            self.assertTrue(f"| `{flag}` | {meaning} |" in manual, f"{flag}: {meaning}")

    def test_flags_override_variables_which_override_the_file(self):
        sample = (ROOT / "tests/data/server/config-1.json").read_text()
        config = self.folder / "my config.json"
        config.write_bytes(sample.replace("\n", "\r\n").encode("utf-8-sig"))
        variables = {"STRATA_MAX_QUEUE": "5", "STRATA_MODEL_NAME": "from-variable"}
        with Server("--config", config, "--model-name", "from-flag", environment=variables) as server:
            self.assertEqual(
                [model["id"] for model in server.get("/v1/models").json["data"]], ["from-flag", "a", "b"]
            )
            status = server.get("/status").json
            self.assertEqual(
                (status["state"], status["context"], status["queue"]["limit"]), ("unloaded", 512, 5)
            )
            settings = server.get("/settings").json
            self.assertEqual((settings["temperature"], settings["fit_max_tokens"]), (0.25, False))

    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "it takes two CPUs")
    def test_aux_cpus_hold_the_server_s_threads_and_not_the_engine_s(self):
        spare = max(os.sched_getaffinity(0))
        with Server("--aux-cpus", spare) as server:
            self.assertEqual(server.post(CHAT, chat("Hi")).status, 200)
            threads = Path(f"/proc/{server.process.pid}/task").iterdir()
            places = [os.sched_getaffinity(int(thread.name)) for thread in threads]
        self.assertGreaterEqual(places.count({spare}), 2)
        self.assertEqual(sum(spare not in place for place in places), 1)

    def test_settings_last_for_the_run_and_config_is_saved(self):
        config = self.folder / "config.json"
        config.write_text('{"lazy": true, "sampling": {"temperature": 0.25, "top_k": 3}}')
        config.chmod(0o600)
        with Server("--config", config) as server:
            self.assertEqual(server.post("/settings", {"top_k": 7}).json["top_k"], 7)
            self.assertEqual(server.post("/config", {"temperature": 0.5}).status, 200)
            self.refused(server.post("/settings", {"top_k": 9, "top_p": "most"}), 400, "top_p")
            self.refused(server.post("/config", {"before_load": "true"}), 400, "before_load")
            server.post(CHAT, chat("Hi"))
            self.assertEqual([server.jobs()[-1][name] for name in ("temperature", "top_k")], [0.5, 7])
        self.assertEqual(config.stat().st_mode & 0o777, 0o600)
        with Server("--config", config) as server:
            self.assertEqual(
                [server.get("/settings").json[name] for name in ("temperature", "top_k")], [0.5, 3]
            )

    def test_files_of_settings_as_windows_editors_save_them(self):
        config, keys = self.folder / "config.json", self.folder / "keys.txt"
        keys.write_text("# clé\r\nabc\r\n", encoding="cp1252")
        text = '{"$schema": "x", "_comment": "y", "api_key_file": "keys.txt", "thinking_budget_tokens": 7}'
        for encoding, comment, status in ("cp1252", "// réglages\n", 409), ("utf-16", "", 200):
            config.write_text(comment + text, encoding=encoding)
            with Server("--config", config, "--lazy") as server:
                self.assertEqual(server.get("/settings").status, 401)
                server.key = "abc"
                self.assertEqual(server.get("/settings").json["reasoning_budget_tokens"], 7)
                self.assertEqual(server.post("/config", {"top_k": 5}).status, status)
        self.assertEqual(json.loads(config.read_text()), json.loads(text) | {"top_k": 5})

    def test_a_saved_default_replaces_its_other_spellings(self):
        config = self.folder / "config.json"
        config.write_text('{"lazy": true, "n_predict": 3, "repetition_penalty": 1.1, "top-k": 3}')
        changes = {"max_completion_tokens": 9, "repeat_penalty": 1.5, "top_k": None, "thinking_budget": 50.0}
        with Server("--config", config) as server:
            self.assertEqual(server.post("/config", changes).status, 200)
            settings = server.get("/settings").json
        self.assertEqual([settings[name] for name in ("max_tokens", "top_k")], [9, None])
        with Server("--config", config) as server:
            self.assertEqual(server.get("/settings").json, settings)


class Limits(Case):
    def test_what_can_never_be_served_is_a_400(self):
        with Server("--batch", 1, "--max-queue", 1) as server:
            self.refused(server.post(CHAT, chat("Hi", n=3)), 400, "--max-queue")
            self.assertEqual(server.post(CHAT, chat("Hi", n=2)).status, 200)
            begun = chat("Hi", "Here it is:", response_format={"type": "json_object"})
            self.refused(server.post(CHAT, begun), 400, "assistant's message")

    def test_the_ram_limit_covers_conversations_and_replicas(self):
        with Server("--ram-limit", "1500M", "--replicas", 2, "--max-context", 512) as server:
            budgets = re.findall(r'"ram_budget": ?(\d+)', server.get("/v1/telemetry").text)
        self.assertTrue(budgets)
        self.assertLess(sum(map(int, budgets)), 1500 << 20)

    def test_another_model_in_the_same_file_is_not_loaded(self):
        path = self.folder / "model.gguf"
        shutil.copy(MODELS / "qwen3moe.gguf", path)
        with Server(model=path) as server:
            self.assertEqual(server.post("/unload", {}).status, 200)
            Path(shutil.copy(MODELS / "llama.gguf", self.folder)).replace(path)
            self.refused(server.post("/v1/completions", {"prompt": "Hi"}), 503, "another model")

    def test_a_child_does_not_hold_the_port_and_a_hang_up_stops_cleanly(self):
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The server would inherit nohup's choice.
        listing = self.folder / "descriptors"
        with Server("--before-load", f"ls -l /proc/self/fd >'{listing}'") as server:
            self.assertNotIn("socket", listing.read_text())
            server.process.send_signal(signal.SIGHUP)
            self.assertEqual(server.process.wait(DEADLINE), 0)


class Reports(Case):
    def test_the_metrics_agree_with_what_clients_were_told(self):
        name = 'tiny "one"'
        with Server("--model-name", name, "--batch", 2, "--expert-cache", 24) as server:
            first, second = chat("A secret. " * 20), chat("A secret. " * 20, "Yes", "More?")
            server.script("Yes")
            usages = [
                server.post(CHAT, body | {"max_tokens": 9}, {"User-Agent": "me"}).json["usage"]
                for body in (first, second)
            ]
            prompt_tokens = sum(usage["prompt_tokens"] for usage in usages)
            reused = usages[1]["prompt_tokens_details"]["cached_tokens"]
            self.assertGreater(reused, 0)

            record = server.records()[0]
            self.assertEqual(
                (record["client"], record["route"], record["reused_tokens"]), ("me", CHAT, reused)
            )
            server.wait_for_log(
                rf"#2 {CHAT} \w+: prompt {usages[1]['prompt_tokens']} \({reused} reused from "
            )
            self.assertNotIn("secret", server.log + json.dumps(server.records()))
            self.assertEqual(
                server.post(f"{CHAT}/render", first).json["token_ids"], server.jobs()[0]["tokens"]
            )

            families = text_string_to_metric_families(server.get("/metrics", {"Accept": "text/plain"}).text)
            samples = {sample.name: sample for family in families for sample in family.samples}
            self.assertEqual(samples["vllm:prompt_tokens_total"][1:3], ({"model_name": name}, prompt_tokens))
            self.assertEqual(samples["vllm:prefix_cache_hits_total"].value, reused)
            self.assertEqual(samples["vllm:e2e_request_latency_seconds_bucket"].value, 2)
            self.assertEqual(server.get("/metrics").json["totals"]["prompt_tokens"], prompt_tokens)

            self.assertEqual([slot["is_processing"] for slot in server.get("/slots").json], [False, False])
            self.assertEqual(server.get("/props").json["total_slots"], 2)

            def engine():
                return server.get("/v1/telemetry?experts=1").json["engines"][0]

            self.assertAlmostEqual(wait_for(lambda: sum(engine()["picks"].values())), 1)
            layers = wait_for(lambda: engine().get("expert_map"))
            self.assertEqual({len(layer) for layer in layers}, {16})
            self.assertIn("".join(layers).count("c"), range(1, 25))

            server.post("/metrics/reset")
            self.assertEqual((server.records(), server.get("/status").json["totals"]["requests"]), ([], 0))


class Life(Case):
    def test_the_model_loads_on_demand_and_unloads_when_idle(self):
        marks = self.folder / "marks"
        with Server("--lazy", "--idle-unload", 0.3, "--before-load", f"echo load >> '{marks}'") as server:
            health = server.get("/health")
            self.assertEqual((health.status, health.json["loaded"], marks.exists()), (200, False, False))
            for loads in 1, 2:
                server.script("Hello")
                self.assertEqual(server.post(CHAT, chat("Hi", max_tokens=9)).content, "Hello")
                wait_for(lambda: server.get("/status").json["state"] == "unloaded")
                self.assertEqual(marks.read_text(), "load\n" * loads)

    def test_unloading_waits_for_requests_only_if_told_to(self):
        with Server() as server:
            server.script("Held", pause_at=1)
            holder = server.send("POST", CHAT, chat("Wait", max_tokens=9))
            server.wait_for_pause()
            self.refused(server.post("/v1/unload"), 409, "wait=")
            self.refused(server.post("/v1/vram", {"reserve_mib": 9}), 409, "wait=")
            self.refused(server.post("/v1/unload?wait=soon"), 400, "wait")
            unloading = server.send("POST", "/unload?wait=600")
            server.resume()
            self.assertEqual(server.receive(holder).content, "Held")
            self.assertEqual(server.receive(unloading).json["status"], "unloaded")
            self.assertFalse(server.get("/health").json["loaded"])
            self.assertEqual(server.post("/load").json["status"], "loaded")
            self.assertTrue(server.get("/health").json["loaded"])

    def test_a_new_vram_reserve_reloads(self):
        with Server() as server:
            self.refused(server.post("/v1/vram", {"reserve_mib": -1}), 400, "reserve_mib")
            reply = server.post("/v1/vram", {"reserve_mib": 2048}).json
            self.assertEqual((reply["reserve_mib"], reply["loaded"]), (2048, True))
            self.assertEqual(server.log.count("qwen4exp on CPU"), 2)

    def test_a_slow_load_times_requests_out_and_goes_on(self):
        with Server("--lazy", "--start-timeout", 0.3) as server:
            server.control(pause_load=True)
            self.refused(server.post(CHAT, chat("Hi")), 503, "--start-timeout")
            health = server.get("/health")
            self.assertEqual((health.status, health.json["status"]), (503, "loading"))
            server.wait_for_pause()
            server.resume()
            wait_for(lambda: server.get("/health").json["loaded"])
            self.assertEqual(server.post(CHAT, chat("Hi")).status, 200)

    def test_a_request_may_leave_and_the_server_stop_during_a_load(self):
        with Server("--lazy") as server:
            server.control(pause_load=True)
            leaving, staying = (server.send("POST", CHAT, chat("Hi")) for _ in range(2))
            server.wait_for_queue(running=0, waiting=2)
            leaving.close()
            server.wait_for_queue(running=0, waiting=1)
            self.assertEqual(server.stop(), 0)
            self.refused(server.receive(staying), 503, "stopping")

    def test_a_failed_load_is_tried_again_by_the_next_request(self):
        with Server("--lazy") as server:
            server.control(load_failure="the card is in use")
            self.refused(server.post(CHAT, chat("Hi")), 503, "the card is in use")
            self.refused(server.post("/load"), 503, "the card is in use")
            self.assertEqual(server.get("/health").json["status"], "failed")
            server.control(load_failure="")
            self.assertEqual(server.post(CHAT, chat("Hi")).status, 200)
            self.assertEqual(server.get("/health").status, 200)

    def test_an_engine_that_fails_permanently_is_restarted_automatically(self):
        with Server() as server:
            server.script("word " * 999, pace=0.05)
            running = server.send("POST", CHAT, chat("Go on", max_tokens=9999))
            server.wait_for_queue(running=1, waiting=0)
            server.control(load_failure="still gone", break_replica=0)
            self.refused(server.receive(running), 503, "fell off the bus")
            self.assertEqual(server.get("/health").status, 503)
            server.wait_for_log("still gone")
            server.control(load_failure="")
            wait_for(lambda: server.get("/health").status == 200)
            self.assertEqual(server.post(CHAT, chat("Hi")).status, 200)

    def test_a_failed_read_or_allocation_fails_one_request(self):
        model = Path(shutil.copy(TINY, self.folder))
        body = chat("Hi", temperature=0, max_tokens=12, ignore_eos=True)
        with Server("--storage", "resident", "--ple-io", "direct", model=model) as server:
            expected = server.post(CHAT, body).content
            server.script("Cut short by the drive", pause_at=2)
            reader = server.send("POST", CHAT, chat("Another", stream=True, max_tokens=99))
            server.wait_for_pause()
            model.write_bytes(b"")
            server.resume()
            self.assertIn(model.name, server.receive(reader).events[-1]["error"]["message"])
            wait_for(lambda: server.get("/health").json["status"] == "failed")
            Path(shutil.copy(TINY, self.folder / "whole")).replace(model)
            wait_for(lambda: server.post("/load").status == 200)
            self.assertEqual(server.post(CHAT, body).content, expected)

            server.script("Hello", fail_at=1, failure="a read failed")
            self.refused(server.post(CHAT, chat("A second")), 500, "a read failed")
            server.script("Hello", fail_at=1, failure="memory")
            self.refused(server.post(CHAT, chat("A third")), 503, "memory")
            self.assertEqual(server.get("/health").status, 200)
            self.assertEqual(server.post(CHAT, body).content, expected)

    def test_a_signal_lets_replies_finish_within_the_grace_period(self):
        with Server("--shutdown-grace", 999) as server:
            server.script("Held", pause_at=1)
            holder = server.send("POST", CHAT, chat("Wait", max_tokens=9))
            server.wait_for_pause()
            server.process.send_signal(signal.SIGINT)
            wait_for(lambda: server.get("/health").json["status"] == "stopping")
            self.refused(server.post(CHAT, chat("Late")), 503, "stopping")
            server.resume()
            self.assertEqual(server.receive(holder).content, "Held")
            self.assertEqual(server.process.wait(harness.DEADLINE), 0)

    def test_after_the_grace_period_a_stream_ends_with_an_error(self):
        with Server("--shutdown-grace", 0) as server:
            server.script("word " * 999, pace=0.05)
            running = server.send("POST", CHAT, chat("Go on", stream=True, max_tokens=9999))
            server.wait_for_queue(running=1, waiting=0)
            self.assertEqual(server.stop(), 0)
            self.assertIn("stopping", server.receive(running).events[-1]["error"]["message"])


if __name__ == "__main__":
    harness.main()
