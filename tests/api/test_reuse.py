"""The prefix cache hits, whatever a client does to the conversation when it resends it."""

import json
import tempfile
from dataclasses import replace

import harness
from dialects import Answer, ApiTest, Call, Chat, Result, for_each_api, schema_of
from harness import THOUGHT, written_call

TOOLS = {"read": schema_of(path="string", line="integer"), "run": {"type": "object"}}
READ = "I must look.\n</think>\n\n" + written_call("read", path="a.txt", line=3)


class Reuse(ApiTest):
    def opening(self, api):
        """A first message that no other test has."""
        return ("user", f"{self._testMethodName[5:25]} {api}")

    def assert_goes_on(self, earlier, later):
        """The last token of a reply may never have entered the KV cache."""
        self.assertGreaterEqual(later.reused, earlier.prompt_tokens + earlier.new_tokens - 1)

    def end_of_message(self, number):
        """In the last prompt, found by its text."""
        (end,) = self.server.post("/tokenize", {"content": "<|im_end|>"}).json["tokens"]
        return [at + 1 for at, token in enumerate(self.last_job()["tokens"]) if token == end][number]

    @for_each_api()
    def test_the_same_request_twice(self, api):
        turns = [self.opening(api)]
        self.ask(api, THOUGHT + "Hi", turns)
        again = self.ask(api, THOUGHT + "Hi", turns)
        self.assertGreaterEqual(again.reused, self.end_of_message(-1))

    @for_each_api(streams=[True])
    def test_turn_8_of_10_edited(self, api):
        turns = [self.opening(api)]
        for number in range(1, 11):
            turns += [self.ask(api, f"{THOUGHT}A{number}", turns), ("user", f"Q{number + 1}")]
        turns[14] = ("user", "Another question")
        edited = self.ask(api, THOUGHT + "Hi", turns)
        # All of the seventh reply, though perhaps not the token that ends its turn.
        self.assertGreaterEqual(edited.reused, self.end_of_message(13) - 1)
        self.assertLess(edited.reused, self.end_of_message(14))
        self.assertIn("Another question", self.last_job()["prompt"])

    @for_each_api()
    def test_a_title_request_between_two_turns(self, api):
        turns = [self.opening(api)]
        first = self.ask(api, THOUGHT + "Hi", turns)
        self.ask(api, "Greetings", [("system", "Give a title."), *turns], effort="none")
        self.assert_goes_on(first, self.ask(api, THOUGHT + "Bye", [*turns, first, ("user", "More")]))

    @for_each_api()
    def test_a_new_header_stamp_reordered_tools_and_keys_and_no_thinking(self, api):
        def turns(stamp):
            header = (
                f"x-anthropic-billing-header: cc_version=2.1.327.{stamp}; cc_entrypoint=cli; cch={stamp};"
            )
            return [("system", header), ("system", "Be brief."), self.opening(api)]

        first = self.ask(api, READ, turns("a1f"), tools=TOOLS)
        (call,) = first.calls
        call = replace(call, arguments=json.dumps(dict(reversed(call.values.items()))))
        later = [*turns("07c"), Answer(calls=[call]), Result(call, "text")]
        self.assert_goes_on(first, self.ask(api, THOUGHT + "Hi", later, tools=dict(reversed(TOOLS.items()))))
        self.assertNotIn("billing", self.last_job()["prompt"])

    @for_each_api(streams=[False])
    def test_a_reply_that_would_tokenise_differently(self, api):
        text = THOUGHT + "the other thing"
        pieces = ["Hm.\n", "</think>", *"\n\nthe other thing"]
        tokens = [
            token
            for piece in pieces
            for token in self.server.post("/tokenize", {"content": piece}).json["tokens"]
        ]
        self.assertNotEqual(tokens, self.server.post("/tokenize", {"content": text}).json["tokens"])
        self.server.script(tokens=tokens)
        first = api.ask([self.opening(api)])
        self.assert_goes_on(first, self.ask(api, text, [self.opening(api), first, ("user", "More")]))

    @for_each_api()
    def test_system_messages_after_user_and_tool_turns(self, api):
        turns, tools = [self.opening(api), ("system", "It is Monday.")], {"run": {"type": "object"}}
        first = self.ask(api, THOUGHT + written_call("run"), turns, tools=tools)
        turns += [first, Result(first.calls[0], "done"), ("system", "It is Tuesday.")]
        second = self.ask(api, THOUGHT + "Hi", turns, tools=tools)
        third = self.ask(api, THOUGHT + "Bye", [*turns, second, ("user", "More")], tools=tools)
        self.assert_goes_on(first, second)
        self.assert_goes_on(second, third)
        self.assertRegex(self.last_job()["prompt"], r"(?s)Monday.*done\s+<system>\s+It is Tuesday")

    @for_each_api(streams=[False])
    def test_a_new_schema_or_an_effort_at_the_end(self, api):
        turns, at_end = [self.opening(api)], {"effort_position": "end"}
        first = self.ask(
            api, THOUGHT + '{"a": 1}', turns, schema=schema_of(a="integer"), effort="low", extra=at_end
        )
        second = self.ask(api, THOUGHT + "Hi", [*turns, first, ("user", "More")], effort="high", extra=at_end)
        self.assert_goes_on(first, second)
        self.assertRegex(self.last_job()["prompt"], r"(?s)schema.*set to low.*More.*set to high")

    def test_the_log_says_where_a_prompt_diverged(self):
        api, system = self.apis[0], ("system", "A prompt of its own, for the log. ")
        self.ask(api, THOUGHT + "Hi", [(system[0], system[1] + "1"), ("user", "Hello")])
        before = self.last_job()["tokens"]
        self.ask(api, THOUGHT + "Hi", [(system[0], system[1] + "2"), ("user", "Hello")])
        place = next(
            at
            for at, pair in enumerate(zip(before, self.last_job()["tokens"], strict=True))
            if len(set(pair)) > 1
        )
        self.server.wait_for_log(rf"at token {place}\b")

    def test_a_restart_loses_nothing(self):
        folder, turns = self.enterContext(tempfile.TemporaryDirectory()), [("user", "Hello")]
        with self.start("--conversation-folder", folder) as server, (api := Chat(server, False)).client:
            server.script(READ)
            first = api.ask(turns, tools=TOOLS)
            self.assertEqual(server.stop(), 0)
        call = Call("read", '{"line": 3, "path": "a.txt"}')
        with self.start("--conversation-folder", folder) as server, (api := Chat(server, False)).client:
            server.script(THOUGHT + "Hi")
            turns += [Answer(calls=[call]), Result(call, "text")]
            self.assert_goes_on(first, api.ask(turns, tools=dict(reversed(TOOLS.items()))))


class Leaving(ApiTest):
    options = ("--prompt-chunk", 64)

    @for_each_api(streams=[True])
    def test_a_client_disconnects_halfway_through_a_prefill_and_resends(self, api):
        turns = [("user", f"{api} " + "word " * 300)]
        self.server.script(pause_in_prompt=300)
        connection = self.server.send("POST", api.path, api.body(turns) | {"stream": True})
        self.server.wait_for_pause()
        connection.close()
        self.server.wait_for_queue(running=0, waiting=0)
        record = harness.wait_for(self.server.records)[0]
        self.assertEqual((record["outcome"], record["new_tokens"]), ("cancelled", 0))
        retry = self.ask(api, THOUGHT + "Hi", turns)
        self.assertEqual(retry.text, "Hi")
        self.assertGreaterEqual(retry.reused, 250)
        line = self.server.wait_for_log(rf"#{self.server.records()[0]['id']} .*")[0]
        self.assertNotIn("diverged", line)
