"""Ordinary input is accepted, and a user can see why the rest was not."""

import gzip
import http.client
import json
import socket
import tempfile
import unittest
import zlib
from pathlib import Path

import harness
from harness import CHAT, DEADLINE, Server, chat


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


class Ordinary(unittest.TestCase):
    @unittest.skipUnless(has_ipv6(), "it takes IPv6")
    def test_localhost_may_be_either_loopback_address(self):
        for options in (), ("--host", "localhost"):
            with Server("--lazy", *options) as server:
                connection = http.client.HTTPConnection("::1", server.port, timeout=DEADLINE)
                connection.request("GET", "/v1/models")
                self.assertEqual(server.receive(connection).status, 200)
                self.assertEqual(server.get("/v1/models").status, 200)

    def test_streams_name_their_charset_and_compressed_bodies_their_fault(self):
        body = json.dumps(chat("Hi")).encode()
        with Server() as server:
            for path in CHAT, "/v1/messages":
                headers = server.post(path, chat("Hi", stream=True)).headers
                self.assertEqual(headers["Content-Type"], "text/event-stream; charset=utf-8")
            for coding, pack, status in (
                ("gzip", gzip.compress, 415),
                ("deflate", zlib.compress, 415),
                ("identity", bytes, 200),
            ):
                self.assertEqual(server.post(CHAT, pack(body), {"Content-Encoding": coding}).status, status)

    def test_a_path_may_start_from_home(self):
        home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        config = home / "configs/server.json"
        config.parent.mkdir()
        config.write_text('{"conversation_folder": "~/conv", "cwd": "~/work", "slot_save_path": "slots"}')
        with Server("--config=~/configs/server.json", environment={"HOME": str(home)}) as server:
            server.post(CHAT, chat("Hi"))
            server.post("/slots/0?action=save", {"filename": "saved"})
        self.assertTrue((home / "conv").is_dir())
        self.assertTrue((home / "work/slots/saved").is_file())
        self.assertEqual(list(home.rglob("~")), [])

    def test_a_path_that_needs_a_shell_is_refused(self):
        config = Path(self.enterContext(tempfile.TemporaryDirectory())) / "server.json"
        for path in "$HOME/conv", "~root/x", "data/${USER}", "%APPDATA%/conv":
            config.write_text(json.dumps({"conversation_folder": path}))
            with self.assertRaisesRegex(AssertionError, "(?s)ended with 2.*is not expanded; give the whole"):
                Server("--config", config).close()
        self.assertEqual(list(config.parent.iterdir()), [config])

    def test_a_key_is_the_same_with_what_an_editor_adds(self):
        with Server(
            "--lazy", environment={"STRATA_API_KEY": "\ufeffone\r\n,\ufefftwo,\u200b three\u00a0"}
        ) as server:
            for key, status in (
                (b"one", 200),
                (b"two", 200),
                (b"three", 200),
                (b"\xa0three\xa0", 200),
                ("two\u00a0\u200b".encode(), 200),
                ("\ufeffone".encode(), 200),
                ("\ufeff".encode(), 401),
            ):
                self.assertEqual(server.get("/v1/models", {"x-api-key": key}).status, status, key)

    def test_an_answer_s_schema_is_obeyed_or_refused_unless_the_client_allows_less(self):
        schema = {"type": "string", "not": {"const": "a"}}
        given = {"type": "json_schema", "schema": schema}
        with Server() as server:
            for path, fields, status in [
                (CHAT, {"json_schema": schema}, 400),
                (CHAT, {"guided_json": schema}, 400),
                (CHAT, {"structured_outputs": {"json": schema}}, 400),
                (CHAT, {"response_format": {"type": "json_object", "schema": schema}}, 400),
                (CHAT, {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}, 200),
                ("/api/chat", {"format": schema, "stream": False}, 400),
                ("/v1/messages", {"output_config": {"format": given}}, 400),
                ("/v1/messages", {"output_config": {"format": given | {"strict": False}}}, 200),
            ]:
                reply = server.post(path, chat("Hi", **fields))
                self.assertEqual(reply.status, status, fields)
                self.assertEqual("cannot be enforced" in reply.text, status == 400, fields)

    def test_only_this_model_is_loaded_or_unloaded(self):
        with Server("--lazy", "--model-name", "tiny", "--aliases", "small") as server:
            refusal = server.post("/load", {"model": "other"})
            self.assertEqual((refusal.status, refusal.json["error"]["code"]), (404, "model_not_found"))
            self.assertEqual(server.get("/status").json["state"], "unloaded")
            self.assertEqual(server.post("/v1/load", {"model": "small"}).json["status"], "loaded")
            self.assertEqual(server.post("/unload", {"model": "other"}).status, 404)
            self.assertEqual(server.get("/status").json["state"], "ready")


class Log(unittest.TestCase):
    def test_each_refusal_is_logged_and_counted_once_without_its_text(self):
        codex = {"originator": "codex_cli_rs"}
        options = "--api-key", "key", "--max-body", "1M", "--max-context", 256, "--batch", 1, "--max-queue", 1
        cases = [
            (CHAT, chat("Hi"), {"Authorization": "Bearer secret"}, "401: the key"),
            ("/v1/moderations", {}, None, "404: there is nothing"),
            ("/props", {}, None, "405"),
            (CHAT, chat("secret " * 200_000), None, "413: the body"),
            (CHAT, {"messages": 'it\'s a "secret" ' * 9}, None, '400: messages is "..."; give a list'),
            (CHAT, b'{"messages": "it\'s a secret\n"}', None, "400: the body is not JSON"),
            (CHAT, chat("Hi", n=3), None, "400: 3 replies"),
            (CHAT, chat("Hi", grammar="root ::= secret"), None, "400: the grammar has the undefined rule"),
            (CHAT, chat("Hi", grammar="secret ::= secret"), None, "400: the grammar has left recursion"),
            ("/v1/messages", chat("secret " * 300), None, "400: request exceeds"),
            ("/v1/responses", {"input": "secret " * 300, "stream": True}, codex, "400: request exceeds"),
        ]
        with Server(*options, key="key") as server:
            for count, (path, body, headers, words) in enumerate(cases, 1):
                server.post(path, body, headers)
                server.wait_for_log(f"POST {path} refused with {words}")
                self.assertEqual(server.get("/status").json["totals"]["refused"], count)
            self.assertNotIn("secret", server.log)

    def test_known_fields_that_are_not_obeyed_are_named(self):
        with Server() as server:
            for fields, remark in [
                ({"mirostat": 2, "top_a": 0.5}, "ignored mirostat, top_a"),
                ({"stop_token_ids": [7], "cache_prompt": False}, "ignored cache_prompt, stop_token_ids"),
                *(
                    ({name: value}, f"ignored {name}")
                    for name, value in {
                        "reasoning_format": "none",
                        "parse_tool_calls": False,
                        "reasoning_budget_message": "Enough.",
                        "timings_per_token": True,
                        "adaptive_target": 0.5,
                        "truncation": "auto",
                    }.items()
                ),
                ({"reasoning_format": "auto", "parse_tool_calls": True, "adaptive_target": -1.0}, ""),
                ({"mirostat": 0, "typical_p": 1.0, "stop_token_ids": [], "cache_prompt": True, "new": 1}, ""),
            ]:
                self.assertEqual(server.post(CHAT, chat("Hi", **fields)).status, 200)
                self.assertEqual(server.records()[0]["remark"], remark)
                server.wait_for_log(remark)
            for path, remark in (CHAT, "ignored stop_sequences"), ("/v1/messages", "ignored stop"):
                server.post(path, chat("Hi", stop=["x"], stop_sequences=["x"]))
                self.assertEqual(server.records()[0]["remark"], remark)
            tools = [{"type": "function", "function": {"name": "f"}}]
            for path, fields, remark in [
                (CHAT, {"reasoning": {"exclude": True}, "regex": "a+"}, "ignored reasoning.exclude, regex"),
                (CHAT, {"include_reasoning": False, "ebnf": "a"}, "ignored include_reasoning, ebnf"),
                (CHAT, {"logprobs": True, "top_logprobs": 2, "tools": tools, "system": "S"}, ""),
                ("/v1/messages", {"logprobs": True}, "ignored logprobs"),
                ("/v1/completions", {"prompt": "Hi", "tools": tools}, "ignored tools"),
                ("/v1/responses", {"input": "Hi", "text": {"verbosity": "low"}}, "ignored text.verbosity"),
            ]:
                self.assertEqual(server.post(path, chat("Hi", **fields)).status, 200)
                self.assertEqual(server.records()[0]["remark"], remark)


if __name__ == "__main__":
    harness.main()
