"""Three servers behind vllm-router, as scripts/route starts it."""

import http.client
import json
import random
import socket
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor

import harness
from harness import CHAT, DEADLINE, ROOT, Server, chat, wait_for


def free_ports(count):
    holders = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [holder.getsockname()[1] for holder in holders]
    for holder in holders:
        holder.close()
    return ports


class Router(unittest.TestCase):
    def setUp(self):
        options = "--conversation-folder", "none", "--spec", 1
        self.servers = [self.enterContext(Server(*options)) for _ in range(3)]
        self.port, metrics_port = free_ports(2)
        log = self.enterContext(tempfile.TemporaryFile())
        command = [ROOT / "scripts/route", *(server.url for server in self.servers)]
        command += ["--port", str(self.port), "--prometheus-port", str(metrics_port)]
        router = self.enterContext(subprocess.Popen(command, stdout=log, stderr=log))
        self.addCleanup(router.kill)

        def listening():
            log.seek(0)
            assert router.poll() is None, log.read().decode()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_for(listening, "the router")

    def send(self, body, path=CHAT):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE)
        self.addCleanup(connection.close)
        headers = {"Content-Type": "application/json"}
        connection.request("POST", path, json.dumps(body), headers)
        return connection

    def take_turn(self, turns):
        """Lengthens a conversation, and returns the usage."""
        reply = Server.receive(self.send(chat(*turns, max_tokens=3, ignore_eos=True, temperature=0)))
        turns += reply.content, "And then?"
        return reply.json["usage"]

    def test_conversations_return_to_their_server_and_outlive_it(self):
        conversations = [[f"{random.Random(seed).randbytes(80).hex()}?"] for seed in range(24)]
        pool = self.enterContext(ThreadPoolExecutor(6))
        rounds = [list(pool.map(self.take_turn, conversations)) for _ in range(3)]
        old = sum(usage["total_tokens"] for usages in rounds[:-1] for usage in usages)
        reused = sum(
            usage["prompt_tokens_details"]["cached_tokens"] for usages in rounds[1:] for usage in usages
        )
        self.assertGreaterEqual(reused, 0.9 * old)
        self.assertTrue(all(len(server.records()) >= 6 for server in self.servers))
        self.assertEqual(Server.receive(self.send(chat("Hi"), "/v1/messages")).json["type"], "message")
        body = {"model": "tiny", "input": "Hi", "max_output_tokens": 4}
        self.assertEqual(Server.receive(self.send(body, "/v1/responses")).json["object"], "response")

        for server in self.servers:
            server.script("Never finished", match="In flight", pause_at=2)
        in_flight = self.send(chat("In flight", stream=True, max_tokens=99)).getresponse()
        (victim,) = wait_for(lambda: [server for server in self.servers if server.control()["paused"]])
        victim.process.kill()
        with self.assertRaises((http.client.IncompleteRead, ConnectionError)):
            in_flight.read()
        self.assertEqual(len(list(pool.map(self.take_turn, conversations))), 24)


class Keys(unittest.TestCase):
    def test_the_router_is_given_no_key_to_lend(self):
        with Server("--api-key", "secret", key="secret") as server:
            for option in ["--api-key", "secret"], ["--api-key=secret"]:
                command = [ROOT / "scripts/route", server.url, *option]
                done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE, check=False)
                self.assertEqual(done.returncode, 2)
                self.assertIn("leave it out", done.stderr)


if __name__ == "__main__":
    harness.main()
