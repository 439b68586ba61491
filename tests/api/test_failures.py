"""Refusals, waits and failures, each in its API's own words."""

import copy
import json
import random

import anthropic
import openai
from dialects import CONTEXT, HELLO, Answer, ApiTest, Call, Messages, Responses, Result, for_each_api
from harness import THOUGHT

REFUSED = (openai.BadRequestError, anthropic.BadRequestError)


def places_in(value):
    """Each container in some JSON, with each of its keys."""
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


class Refusals(ApiTest):
    def turns_of_length(self, tokens):
        """Each digit is a token."""
        base = self.apis[-1].client.messages.count_tokens(
            model="any", messages=[{"role": "user", "content": "1"}]
        )
        return [("user", "1" * (tokens - base.input_tokens + 1))]

    @for_each_api()
    def test_one_token_past_the_context(self, api):
        with self.assertRaises(REFUSED) as caught:
            api.ask(self.turns_of_length(CONTEXT))
        problem = caught.exception.response.json()
        words = f"prompt is too long: {CONTEXT} tokens > {CONTEXT - 1} maximum"
        self.assertRegex(problem["error"]["message"], f"^request exceeds the context window: {words}")
        if isinstance(api, Messages):
            self.assertEqual((problem["type"], problem["error"]["type"]), ("error", "invalid_request_error"))
        else:
            self.assertEqual(caught.exception.code, "context_length_exceeded")

    def test_the_last_token_of_the_context_is_usable(self):
        api, turns = self.apis[0], self.turns_of_length(CONTEXT - 1)
        answer = self.ask(api, "Hm", turns)
        self.assertEqual((answer.prompt_tokens, answer.new_tokens, answer.end), (CONTEXT - 1, 1, "length"))
        self.assertRaises(REFUSED, api.ask, turns, extra={"fit_max_tokens": False})

    @for_each_api(Responses, streams=[True])
    def test_codex_is_told_of_a_full_context_in_the_stream(self, api):
        body = api.body(self.turns_of_length(CONTEXT)) | {"stream": True}
        last = self.server.post(api.path, body, {"originator": "codex_exec"}).events[-1]
        self.assertEqual(
            (last["type"], last["response"]["error"]["code"]), ("response.failed", "context_length_exceeded")
        )

    @for_each_api(streams=[False])
    def test_a_wrong_field_is_named(self, api):
        wrong = {"temperature": "warm", "top_k": 1.5, "top_p": 2, "stream": [], "routing": "fast", "tools": 1}
        wrong |= {"reasoning_effort": "huge", "logit_bias": {"99999": 1}, api.turns_field: [{"role": "king"}]}
        for name, value in wrong.items():
            reply = self.server.post(api.path, api.body(HELLO) | {name: value})
            self.assertEqual(reply.status, 400)
            self.assertTrue(reply.json["error"]["message"].startswith(name), reply.text)

    @for_each_api(streams=[False])
    def test_what_cannot_be_obeyed_is_refused_unless_empty(self, api):
        for name, value, empty, cure in [
            ("grammar", 7, "", "a string"),
            ("guided_choice", "a", None, "a list"),
            ("structured_outputs", "a", {}, "an object"),
            ("functions", [{"name": "f"}], [], "tools"),
            ("function_call", {"name": "f"}, "auto", "tool_choice"),
            ("strata_mcp", True, False, "/mcp"),
        ]:
            body = api.body(HELLO, limit=1)
            reply = self.server.post(api.path, body | {name: value})
            self.assertEqual(reply.status, 400)
            self.assertRegex(reply.json["error"]["message"], f"^{name} is .*; give .*{cure}")
            self.assertEqual(self.server.post(api.path, body | {name: empty}).status, 200)

    @for_each_api(streams=[False])
    def test_a_tools_name_that_no_call_could_carry_is_refused(self, api):
        for name in "", "a>b", "a\nb", "a ", "a" * 201:
            reply = self.server.post(api.path, api.body(HELLO, tools={name: {"type": "object"}}))
            self.assertEqual(reply.status, 400)
            self.assertRegex(reply.json["error"]["message"], r"^tools\[0\].*name is ")

    @for_each_api(streams=[False])
    def test_deep_json_is_refused(self, api):
        reply = self.server.post(api.path, b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}")
        self.assertEqual(reply.status, 400)
        self.assertIn("128", reply.json["error"]["message"])

    @for_each_api(streams=[False])
    def test_no_damage_to_a_request_gives_a_500(self, api):
        call = Call("f", '{"a": 1}')
        turns = [("system", "s"), *HELLO, Answer("a", "t", [call]), Result(call, "r")]
        whole = api.body(
            turns, tools={"f": {"type": "object"}}, choice="f", schema={"type": "object"}, effort="low"
        )
        values = [None, True, -1, 1e300, "", "x", [], [None], [[]], {}, {"type": 1}]
        chance = random.Random(1)
        for _ in range(120):
            body = copy.deepcopy(whole)
            container, key = chance.choice(list(places_in(body)))
            container[key] = chance.choice(values)
            reply = self.server.post(api.path, body | {api.limit_field: 1})
            self.assertIn(reply.status, (200, 400), f"{reply.text} for {json.dumps(body)}")

    @for_each_api()
    def test_a_failure_ends_that_request_alone(self, api):
        for failure, words in (("memory", "out of memory"), ("a read failed", "a read failed")):
            self.server.script(THOUGHT + "Some words to begin with", fail_at=12, failure=failure)
            reply = self.server.post(api.path, api.body(HELLO) | {"stream": api.streams})
            if api.streams:
                self.assertEqual(reply.status, 200)
                last = reply.events[-1]
                self.assertIn(words, last.get("response", last)["error"]["message"])
            else:
                self.assertEqual(reply.status, 503 if failure == "memory" else 500)
                self.assertIn(words, reply.json["error"]["message"])
            self.assertEqual(self.server.get("/health").status, 200)
            self.assertEqual(self.ask(api, THOUGHT + "Hi").text, "Hi")


def events_in(stream):
    return [json.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {")]


class Waiting(ApiTest):
    options = ("--batch", 1, "--max-queue", 1)
    keep_alive = 0.05

    def hold_the_engine(self):
        self.server.script(THOUGHT + "First", pause_at=2)
        connection = self.server.send("POST", self.apis[0].path, self.apis[0].body([("user", "First")]))
        self.addCleanup(connection.close)
        self.server.wait_for_pause()
        return connection

    def assert_kept_alive(self, api, connection):
        """Checks that three keep-alive events come while the engine is paused, and then the reply."""
        response, events, seen = connection.getresponse(), [], []
        while len(seen) < 3 or seen[-3:] != [seen[-1]] * 3:
            line = response.readline()
            self.assertTrue(line)
            events += events_in(line)
            seen = [event | {"sequence_number": None} for event in events]
        kind = seen[-1].get("type") or seen[-1]["choices"][0]["delta"]
        self.assertEqual(kind, {"/v1/messages": "ping", "/v1/responses": "keepalive"}.get(api.path, {}))
        self.server.resume()
        rest = response.read()
        self.assertIn("§".encode(), rest)
        connection.close()
        events += events_in(rest)
        if isinstance(api, Responses):
            self.assertEqual([event["sequence_number"] for event in events], list(range(len(events))))

    @for_each_api(streams=[True])
    def test_a_long_wait_in_the_queue(self, api):
        first = self.hold_the_engine()
        self.server.script(THOUGHT + "§")
        self.assert_kept_alive(api, self.server.send("POST", api.path, api.body(HELLO) | {"stream": True}))
        self.assertEqual(self.server.receive(first).status, 200)

    @for_each_api(streams=[True])
    def test_a_long_prompt(self, api):
        self.server.script(THOUGHT + "§", pause_in_prompt=0)
        connection = self.server.send("POST", api.path, api.body([("user", f"{api}")]) | {"stream": True})
        self.server.wait_for_pause()
        self.assert_kept_alive(api, connection)

    def test_a_full_queue_is_a_429_even_for_a_stream(self):
        first = self.hold_the_engine()
        second = self.server.send("POST", self.apis[0].path, self.apis[0].body(HELLO, limit=1))
        self.server.wait_for_queue(running=1, waiting=1)
        for api in self.apis:
            self.assertRaises((openai.RateLimitError, anthropic.RateLimitError), api.ask, HELLO)
        self.server.resume()
        self.assertEqual([self.server.receive(held).status for held in (first, second)], [200, 200])

    def test_tokens_are_counted_during_a_reply(self):
        first = self.hold_the_engine()
        body = {"model": "any", "messages": [{"role": "user", "content": "First"}]}
        counted = self.apis[-1].client.messages.count_tokens(**body, extra_query={"beta": "true"})
        self.assertEqual(counted.input_tokens, len(self.last_job()["tokens"]))
        self.assertEqual(self.server.control()["paused"], 1)
        self.server.resume()
        self.assertEqual(self.server.receive(first).status, 200)
