"""The transport, its limits, and access control."""

import http.client
import json
import select
import socket
import unittest

import harness
from harness import CHAT, DEADLINE, Server, chat, wait_for


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), DEADLINE)


def read_to_end(client):
    with client, client.makefile("rb") as stream:
        return stream.read()


def talk(server, data):
    client = connect(server)
    client.sendall(data)
    return read_to_end(client)


class Transport(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        options = "--max-body", "1M", "--keep-alive", 0.05, "--batch", 1, "--max-queue", 2
        cls.server = cls.enterClassContext(Server(*options))

    def tearDown(self):
        self.server.control(resume=True, clear=True)
        self.server.wait_for_queue(running=0, waiting=0)

    def hold_engine(self):
        self.server.script("Held", pause_at=1)
        holder = self.server.send("POST", CHAT, chat("Wait", max_tokens=20))
        self.addCleanup(holder.close)
        self.server.wait_for_pause()
        return holder

    def test_one_connection_carries_whole_responses_streams_and_refusals(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.port, timeout=DEADLINE)
        self.addCleanup(connection.close)
        connection.connect()
        first = connection.sock
        for path, body, status in [
            (CHAT, chat("Hi"), 200),
            (CHAT, chat("Hi", stream=True), 200),
            (CHAT, {"messages": 7}, 400),
            ("/tokenize/?a=%zz&b", {"content": "Hi"}, 200),
        ]:
            connection.request("POST", path, json.dumps(body))
            response = connection.getresponse()
            self.assertEqual(response.status, status, response.read())
            self.assertIs(connection.sock, first)

    def test_pipelined_requests_are_answered_in_order(self):
        lines = b"GET /props HTTP/1.1\r\n\r\nHEAD /slots HTTP/1.1\r\n\r\n"
        lines += b"GET /load HTTP/1.1\r\nConnection: close\r\n\r\n"
        _, props, slots, load = talk(self.server, lines).split(b"HTTP/1.1 200 OK")
        self.assertIn(b"total_slots", props)
        self.assertTrue(slots.endswith(b"\r\n\r\n"))
        self.assertTrue(load.endswith(b'{"server_load":0}'))

    def test_a_body_may_wait_for_100_continue_and_come_in_chunks(self):
        client = connect(self.server)
        client.sendall(b"POST /tokenize HTTP/1.1\r\nExpect: 100-Continue\r\nConnection: close\r\n")
        client.sendall(b"Transfer-Encoding: chunked\r\n\r\n")
        self.assertEqual(client.recv(100), b"HTTP/1.1 100 Continue\r\n\r\n")
        for piece in b'{"cont', b'ent":"a"}', b"":
            client.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.assertIn(b'"count":1', read_to_end(client))

    def test_a_stream_to_an_old_client_has_no_chunks(self):
        body = json.dumps(chat("Hi", stream=True))
        reply = talk(
            self.server, f"POST {CHAT} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        self.assertNotIn(b"chunked", reply)
        self.assertTrue(reply.endswith(b"data: [DONE]\n\n"))

    def test_what_is_too_large_or_malformed_is_refused(self):
        large = b"x" * (2 << 20)
        for status, data in [
            (413, b"POST /tokenize HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(large), large)),
            (413, b"POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 99999999999\r\n\r\n"),
            (413, b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n200000\r\n" + large),
            (431, b"GET /health HTTP/1.1\r\nCookie: " + large),
            (400, b"\x16\x03\x01\x02\x00\x01\r\n\r\n"),
            (400, b"POST /tokenize HTTP/1.1\r\nContent-Length: -1\r\n\r\n"),
        ]:
            with self.subTest(data[:70]):
                head, body = talk(self.server, data).split(b"\r\n\r\n")
                self.assertTrue(head.startswith(b"HTTP/1.1 %d " % status), head)
                self.assertIn("message", json.loads(body)["error"])

    def test_json_has_limits(self):
        for body, cause in [
            (b"{", "not JSON"),
            (b'{"a":"\xff"}', "not JSON"),
            (b"[]", "not a JSON object"),
            (b"[" * 100_000, "deep"),
            ({str(key): 0 for key in range(30_000)}, "too many keys"),
        ]:
            reply = self.server.post(CHAT, body)
            self.assertEqual(reply.status, 400)
            self.assertIn(cause, reply.json["error"]["message"])

    def test_a_wrong_path_or_method_gets_an_error_in_its_api_s_format(self):
        self.assertEqual(self.server.get("/v1/nothing").json["error"]["type"], "not_found_error")
        reply = self.server.get("/v1/messages")
        self.assertEqual((reply.status, reply.headers["Allow"], reply.json["type"]), (405, "POST", "error"))

    def test_a_queued_stream_is_kept_alive_and_a_full_queue_refuses(self):
        holder = self.hold_engine()
        body = chat("Next", stream=True, thinking={"type": "disabled"})
        queued = [self.server.send("POST", "/v1/messages", body) for _ in range(2)]
        response = queued[0].getresponse()
        for _ in range(3):
            wait_for(lambda: response.readline() == b"event: ping\n")
        wait_for(lambda: self.server.get("/load").json["server_load"] == 3)
        refusal = self.server.post(CHAT, chat("One too many"))
        self.assertEqual((refusal.status, refusal.headers["Retry-After"]), (429, "2"))
        self.assertEqual(self.server.get("/health").status, 200)
        self.server.resume()
        self.assertEqual(self.server.receive(holder).content, "Held")
        self.assertIn(b"message_stop", response.read())
        self.assertIn("message_stop", self.server.receive(queued[1]).text)
        queued[0].close()

    def test_disconnecting_cancels_a_request_that_is_queued_or_running(self):
        holder = self.hold_engine()
        queued = self.server.send("POST", CHAT, chat("Never read"))
        wait_for(lambda: self.server.get("/load").json["server_load"] == 2)
        queued.close()
        self.server.get("/health")  # The server must see that one leave before its turn comes.
        holder.close()
        self.server.wait_for_queue(running=0, waiting=0)
        self.assertEqual([record["outcome"] for record in self.server.records()[:2]], ["cancelled"] * 2)

    def test_disconnecting_stops_a_prefill(self):
        self.server.script(pause_in_prompt=1)
        client = self.server.send("POST", CHAT, chat("long " * 400))
        self.server.wait_for_pause()
        client.close()
        self.server.wait_for_queue(running=0, waiting=0)
        record = self.server.records()[0]
        self.assertEqual((record["outcome"], record["new_tokens"]), ("cancelled", 0))


class Idlers(unittest.TestCase):
    def test_slow_headers_and_stalled_bodies_are_dropped(self):
        with Server("--lazy", "--header-timeout", 2, "--stall-timeout", 2) as server:
            clients = [connect(server) for _ in range(3)]
            clients[1].sendall(b"GET /health HTTP/1.1\r\nHost")
            clients[2].sendall(b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
            self.assertEqual([read_to_end(client) for client in clients], [b""] * 3)

    def test_a_client_that_reads_nothing_is_dropped(self):
        with Server("--lazy", "--stall-timeout", 2) as server, connect(server) as client:
            client.sendall(b"GET /web/lib/chart.js HTTP/1.1\r\n\r\n" * 3000)
            hang_ups = select.poll()
            hang_ups.register(client, select.POLLHUP)
            self.assertTrue(hang_ups.poll(DEADLINE * 1000))

    def test_idle_connections_give_way_to_new_ones(self):
        with Server("--lazy", "--max-connections", 4, "--stall-timeout", 9999) as server:
            idlers = [self.enterContext(connect(server)) for _ in range(4)]
            self.assertEqual(server.get("/health").status, 200)
            self.assertEqual(read_to_end(idlers[0]), b"")

    def test_busy_connections_are_not_closed_for_new_ones(self):
        with Server("--max-connections", 1) as server:
            server.script("Held", pause_at=1)
            holder = server.send("POST", CHAT, chat("Wait", stream=True))
            self.addCleanup(holder.close)
            self.assertEqual(holder.getresponse().status, 200)
            self.assertTrue(read_to_end(connect(server)).startswith(b"HTTP/1.1 503"))


class Keyless(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        options = "--allowed-hosts", "Box,.lan.test", "--cors-origins", "https://chat.test/"
        cls.server = cls.enterClassContext(
            Server("--lazy", *options, "--trusted-origins", "https://own.test")
        )

    def test_a_keyless_server_accepts_only_known_host_names(self):
        known = "localhost:1", "LOCALHOST", "10.0.0.7:80", "[::1]:80", "box:80", "a.lan.test", "own.test"
        foreign = "evil.test", "localhost.evil.test", "127.0.0.1.evil.test", "evillan.test"
        for host in known + foreign:
            self.assertEqual(
                self.server.get("/props", {"Host": host}).status, 200 if host in known else 403, host
            )

    def test_pages_may_do_only_what_their_origin_may(self):
        for origin, asks, controls in [
            (self.server.url, 200, 200),
            ("https://own.test", 200, 200),
            ("https://chat.test", 200, 403),
            ("https://evil.test", 403, 403),
            ("http://127.0.0.1:1", 403, 403),
            ("null", 403, 403),
        ]:
            with self.subTest(origin):
                page = {"Origin": origin}
                self.assertEqual(self.server.post("/v1/messages/count_tokens", chat("Hi"), page).status, asks)
                for path in "/settings", "/v1/unload":
                    self.assertEqual(self.server.post(path, {}, page).status, controls)

    def test_only_listed_origins_may_read_responses(self):
        def allowed(method, path, origin):
            headers = {"Origin": origin, "Access-Control-Request-Headers": "authorization"}
            return self.server.request(method, path, None, headers).headers["Access-Control-Allow-Origin"]

        self.assertEqual(allowed("OPTIONS", CHAT, "https://chat.test"), "https://chat.test")
        self.assertEqual(allowed("GET", "/v1/models", "https://chat.test"), "https://chat.test")
        self.assertIsNone(allowed("GET", "/config", "https://chat.test"))
        self.assertIsNone(allowed("OPTIONS", "/v1/unload", "https://chat.test"))
        self.assertIsNone(allowed("OPTIONS", CHAT, "https://evil.test"))

    def test_controls_take_only_json(self):
        self.assertEqual(self.server.post("/settings", {}, {"Content-Type": "text/plain"}).status, 415)
        self.assertEqual(self.server.post("/unload", None, {"Origin": self.server.url}).status, 415)
        self.assertEqual(self.server.post("/unload").status, 200)


class Keys(unittest.TestCase):
    def test_every_route_but_a_few_needs_a_key(self):
        with Server("--lazy", environment={"STRATA_API_KEY": "first, second"}) as server:
            for headers, status in [
                ({"Authorization": "Bearer first"}, 200),
                ({"Authorization": "bearer  second", "Host": "any.test"}, 200),
                ({"Authorization": "Bearer other", "x-api-key": "second"}, 200),
                ({"Authorization": "Bearer firs"}, 401),
                ({"Authorization": "Bearer first, second"}, 401),
                ({"Authorization": "Bearer ", "x-api-key": ""}, 401),
            ]:
                self.assertEqual(server.get("/props", headers).status, status, headers)
            for path, methods in server.get("/openapi.json").json["paths"].items():
                for method in methods.keys() & {"get", "post", "delete"}:
                    status = server.request(method.upper(), path).status
                    self.assertEqual(status, 200 if path == "/health" else 401, path)
            self.assertEqual(server.post("/v1/messages").json["error"]["type"], "authentication_error")
            self.assertNotIn("second", server.get("/config", {"x-api-key": "first"}).text + server.log)


if __name__ == "__main__":
    harness.main()
