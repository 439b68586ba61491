"""--mcp-config, against tool servers made with the official SDK and one that misbehaves."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import unittest
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "server"))
import harness
from harness import Server, wait_for

SDK_SERVER = str(Path(__file__).with_name("sdk_server.py"))
UNRULY = {"command": sys.executable, "args": [str(Path(__file__).with_name("unruly_server.py"))]}
TOKEN = {"Authorization": "Bearer open sesame"}
AWKWARD = ' two "words"; $(é)\\'


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Case(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(
            cls.enterClassContext(tempfile.TemporaryDirectory(prefix="tool sérvers "))
        ).resolve()

    @classmethod
    def config(cls, content):
        """As Notepad saves it."""
        text = content if isinstance(content, str) else json.dumps({"mcpServers": content}, indent=2)
        (cls.folder / "mcp.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
        return cls.folder / "mcp.json"

    def call(self, server, tool, **arguments):
        return self.strata.post("/mcp/call", {"server": server, "tool": tool, "arguments": arguments})

    def answer(self, server, tool, **arguments):
        reply = self.call(server, tool, **arguments)
        self.assertEqual(reply.status, 200, reply.text)
        self.assertFalse(reply.json["is_error"], reply.text)
        return reply.json["text"]

    def listed(self, name):
        def settled():
            servers = {server["name"]: server for server in self.strata.get("/mcp").json["servers"]}
            return servers[name]["state"] != "connecting" and servers[name]

        return wait_for(settled, f"the tools of {name}")

    def assert_refused(self, reply, status, words):
        self.assertEqual(reply.status, status, reply.text)
        self.assertIn(words, reply.json["error"]["message"])


class OfficialServers(Case):
    KINDS = ("stdio", "events", "json", "stateless")

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        web = cls.enterClassContext(
            subprocess.Popen([sys.executable, SDK_SERVER, "--http"], stdout=subprocess.PIPE)
        )
        cls.addClassCleanup(web.kill)
        cls.address = f"http://127.0.0.1:{int(web.stdout.readline())}"
        servers = {name: {"url": f"{cls.address}/{name}/mcp", "headers": TOKEN} for name in cls.KINDS[1:]}
        servers["stdio"] = {
            "command": sys.executable,
            "args": [SDK_SERVER, AWKWARD],
            "env": {"GREETING": "grüß dich"},
            "cwd": str(cls.folder),
        }
        servers["no token"] = {"type": "http", "url": f"{cls.address}/events/mcp"}
        servers["wrong path"] = {"url": f"{cls.address}/elsewhere", "headers": TOKEN}
        servers["absent"] = {"command": "no-such-program"}
        servers["resting"] = {"command": "no-such-program", "disabled": True}
        cls.strata = cls.enterClassContext(Server("--mcp-config", cls.config(servers)))
        cls.addClassCleanup(cls.strata.stop)

    def test_tools_are_listed_and_called(self):
        for kind in self.KINDS:
            with self.subTest(kind):
                add = self.listed(kind)["tools"][0]
                self.assertEqual((add["name"], add["description"]), ("add", "Adds two numbers."))
                self.assertEqual(add["parameters"]["required"], ["a", "b"])
                self.assertEqual(self.answer(kind, "add", a=2**60, b=1), str(2**60 + 1))
                for text in ("plain", "é", " a\r\nX-Header: b ", "=?base64?e30=?=", "line\n\ndata: 雪"):
                    self.assertEqual(self.answer(kind, "echo", text=text), text)
                self.assertEqual(self.call(kind, "draw").json["pictures"], ["data:image/png;base64,iVBORw=="])
                refusal = self.call(kind, "refuse").json
                self.assertTrue(refusal["is_error"])
                self.assertIn("not today", refusal["text"])

    def test_long_messages_pass_whole(self):
        text = "é and so on\n" * 50_000
        for kind in ("stdio", "events"):
            self.assertTrue(self.answer(kind, "echo", text=text) == text, kind)

    def test_a_program_gets_its_arguments_folder_and_variables_and_none_of_our_sockets(self):
        pid, *rest = self.answer("stdio", "surroundings").split("\n")
        self.assertEqual(rest, [str(self.folder), "grüß dich", AWKWARD])
        ours, theirs = (
            {
                target
                for file in Path(f"/proc/{each}/fd").iterdir()
                if "socket:" in (target := os.path.realpath(file))
            }
            for each in (self.strata.process.pid, pid)
        )
        self.assertTrue(ours)
        self.assertFalse({Path(each).name for each in ours} & {Path(each).name for each in theirs})

    def test_a_ping_during_a_call_is_answered(self):
        for kind in ("stdio", "events"):
            self.assertEqual(self.answer(kind, "ping_first"), "answered")

    def test_disconnecting_cancels_the_call(self):
        for kind in ("stdio", "events", "stateless"):
            with self.subTest(kind):
                diary = self.folder / kind
                diary.write_text("")
                body = {"server": kind, "tool": "linger", "arguments": {"diary": str(diary)}}
                connection = self.strata.send("POST", "/mcp/call", body)
                wait_for(lambda diary=diary: diary.read_text() == "started")
                connection.close()
                wait_for(lambda diary=diary: diary.read_text() == "cancelled")
                self.assertEqual(self.answer(kind, "add", a=1, b=2), "3")

    def test_an_ended_session_is_begun_again(self):
        def session():
            self.assertEqual(self.answer("events", "add", a=1, b=2), "3")
            with urllib.request.urlopen(f"{self.address}/latest-session") as reply:
                return reply.read().decode()

        first = session()
        headers = {**TOKEN, "Mcp-Session-Id": first}
        urllib.request.urlopen(
            urllib.request.Request(f"{self.address}/events/mcp", None, headers, method="DELETE")
        ).close()
        self.assertNotEqual(session(), first)

    def test_a_server_that_fails_says_why_and_keeps_its_secrets(self):
        for name, words in (
            ("no token", "Authorization"),
            ("wrong path", "404"),
            ("absent", "cannot start no-such"),
        ):
            self.assertEqual(self.listed(name)["state"], "failed")
            self.assertIn(words, self.listed(name)["problem"])
            self.assert_refused(self.call(name, "add"), 502, words)
        listing = self.strata.get("/mcp").text
        for secret in ("resting", "sesame", self.address, "grüß"):
            self.assertNotIn(secret, listing)


class UnrulyServer(Case):
    def setUp(self):
        self.strata = self.enterContext(
            Server("--mcp-config", self.config({"odd": UNRULY}), "--api-key", "k", key="k")
        )

    def test_noise_is_skipped_and_pages_are_joined(self):
        names = [tool["name"] for tool in self.listed("odd")["tools"]]
        self.assertEqual(names, ["fine", "crash", "flood", "garble", "cling"])

    def test_a_failed_call_is_reported_never_repeated_and_the_next_works(self):
        diary = self.folder / "diary"
        for tool, words in (("crash", "program ended"), ("flood", "more than 16"), ("garble", "not JSON")):
            self.assert_refused(self.call("odd", tool, diary=str(diary)), 502, words)
            self.answer("odd", "fine")
        self.assertEqual(diary.read_text(), "called\n")

    def test_a_program_that_ended_while_idle_starts_again(self):
        first = int(self.answer("odd", "fine"))
        os.kill(first, signal.SIGKILL)
        wait_for(lambda: not is_running(first))
        self.assertNotEqual(int(self.answer("odd", "fine")), first)

    def test_stopping_ends_a_program_that_ignores_signals_and_its_children(self):
        pids = self.answer("odd", "cling").split()
        self.assertEqual(self.strata.stop(), 0)
        wait_for(lambda: not any(map(is_running, pids)), "the programs to end")

    def test_only_this_page_with_the_key_may_call_and_only_what_is_listed(self):
        good = {"server": "odd", "tool": "fine"}
        post = self.strata.post
        self.assertEqual(post("/mcp/call", good, {"Sec-Fetch-Site": "same-origin"}).status, 200)
        self.assertEqual(post("/mcp/call", good, {"Authorization": "Bearer wrong"}).status, 401)
        self.assertEqual(self.strata.get("/mcp", {"Authorization": ""}).status, 401)
        self.assert_refused(post("/mcp/call", good, {"Sec-Fetch-Site": "same-site"}), 403, "own page")
        self.assert_refused(post("/mcp/call", good, {"Content-Type": "text/plain"}), 415, "JSON")
        self.assert_refused(post("/mcp/call", good | {"tool": "other"}), 404, "no tool 'other'")
        self.assert_refused(
            post("/mcp/call", good | {"server": "new", **UNRULY}), 404, "no tool server 'new'"
        )
        self.assert_refused(post("/mcp/call", good | {"server": UNRULY}), 400, "server must be a name")
        self.assert_refused(post("/mcp/call", good | {"arguments": []}), 400, "arguments must be an object")


class ForgetfulHandler(BaseHTTPRequestHandler):
    """Answers a session that it does not know with its server's `lost_status`."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, reply = 200, {"result": {"protocolVersion": "2025-11-25", "tools": [{"name": "note"}]}}
        if request["method"] == "initialize":
            self.server.session = uuid.uuid4().hex
        elif self.headers["Mcp-Session-Id"] != self.server.session:
            status, reply = self.server.lost_status, {"error": {"code": -32000, "message": "who is this?"}}
        elif request["method"] == "tools/call":
            self.server.calls += 1
            reply = {"result": {"content": [{"type": "text", "text": self.server.session}]}}
            if request["params"]["arguments"]:
                status, reply = 400, {"error": {"code": -32602, "message": "it takes no arguments"}}
        self.send_response(status)
        self.send_header("Mcp-Session-Id", self.server.session)
        self.end_headers()
        self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **reply}).encode())

    def log_message(self, *_):
        pass


class ForgetfulServer(Case):
    def setUp(self):
        self.web = self.enterContext(HTTPServer(("127.0.0.1", 0), ForgetfulHandler))
        self.web.calls = 0
        threading.Thread(target=self.web.serve_forever).start()
        self.addCleanup(self.web.shutdown)
        servers = {"web": {"url": f"http://127.0.0.1:{self.web.server_port}/"}}
        self.strata = self.enterContext(Server("--mcp-config", self.config(servers)))
        self.first_session = self.answer("web", "note")

    def test_a_restart_is_survived_whatever_status_reports_it(self):
        for status in (400, 401, 404, 410):
            self.web.session, self.web.lost_status = "restarted", status
            self.assertEqual(self.answer("web", "note"), self.web.session)
        self.assertEqual(self.web.calls, 5)

    def test_a_fault_of_the_server_is_not_tried_again_but_the_next_call_works(self):
        self.web.session, self.web.lost_status = "restarted", 500
        self.assert_refused(self.call("web", "note"), 502, "500")
        self.assertEqual(self.answer("web", "note"), self.web.session)

    def test_a_refused_call_keeps_the_session_and_is_not_repeated(self):
        self.assert_refused(self.call("web", "note", extra=1), 502, "takes no arguments")
        self.assertEqual(self.answer("web", "note"), self.first_session)
        self.assertEqual(self.web.calls, 3)


class Configuration(Case):
    def test_there_are_no_tools_by_default(self):
        self.strata = self.enterContext(Server())
        self.assertEqual(self.strata.get("/mcp").json, {"servers": []})
        self.assert_refused(self.call("any", "thing"), 404, "--mcp-config")

    def test_a_wrong_file_stops_the_start_and_is_named(self):
        for content, words in (
            ("{\n,", "line 2 is not valid JSON"),
            ("{}", "no mcpServers"),
            ({"a": {}}, "'a' needs either a command or a url"),
            ({"a": {"command": "x", "args": "-y"}}, "args.* must be a list"),
            ({"a": {"url": "localhost/mcp"}}, "starts with http"),
            ({"a": {"url": "http://localhost/sse", "type": "sse"}}, "streamable HTTP"),
            ({"a": {"url": "http://localhost/", "headers": {"A": "b\r\nC: d"}}}, "one line"),
        ):
            with (
                self.subTest(words),
                self.assertRaisesRegex(AssertionError, rf"(?s)ended with 1.*mcp\.json.*{words}"),
            ):
                Server("--mcp-config", self.config(content)).close()

    def test_a_file_with_comments_or_in_utf_16_works_under_either_flag(self):
        path = self.folder / "edited.json"
        for flag, encoding in ("--mcp-config", "utf-16"), ("--config", "utf-8"):
            path.write_text("// My tools\n" + json.dumps({"mcpServers": {"odd": UNRULY}}), encoding=encoding)
            with self.subTest(flag), Server(flag, path, "--lazy") as server:
                self.assertEqual([each["name"] for each in server.get("/mcp").json["servers"]], ["odd"])

    def test_tools_are_not_offered_to_a_network_without_a_key(self):
        with self.assertRaisesRegex(AssertionError, r"(?s)ended with 2.*could run the tools.*--api-key"):
            Server(
                "--mcp-config", self.config({"odd": UNRULY}), "--host", "0.0.0.0", "--allow-keyless"
            ).close()


if __name__ == "__main__":
    harness.main()
