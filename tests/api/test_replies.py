"""What the model generates reaches the client exactly, in each API, streamed and whole."""

import json

import jsonschema
from dialects import HELLO, Answer, ApiTest, Call, Chat, Messages, Responses, Result, for_each_api, schema_of
from harness import THOUGHT, written_call

RUN = {"run": schema_of(command="string")}
LIST = written_call("run", command="ls")


class Replies(ApiTest):
    @for_each_api()
    def test_a_conversation_with_tools(self, api):
        script = f"Two steps.\n</think>\n\nLooking.\n\n{LIST}\n{written_call('run', command='pwd')}"
        tokens = self.server.script(script)
        first = api.ask(HELLO, tools=RUN)
        self.assertEqual((first.thinking, first.text, first.end), ("Two steps.", "Looking.", "calls"))
        self.assertEqual([call.values for call in first.calls], [{"command": "ls"}, {"command": "pwd"}])
        self.assertEqual(
            (first.prompt_tokens, first.new_tokens), (len(self.last_job()["tokens"]), len(tokens))
        )

        results = [Result(first.calls[1], "/home"), Result(first.calls[0], "a.txt")]
        second = self.ask(api, THOUGHT + "One file.", [*HELLO, first, *results], tools=RUN)
        self.assertEqual((second.text, second.calls, second.end), ("One file.", [], "stop"))
        self.assertRegex(self.last_job()["prompt"], r"(?s)Two steps.*<tool_response>\na.txt\n.*/home")

    @for_each_api()
    def test_a_call_that_is_badly_closed(self, api):
        inner = LIST.removeprefix("<tool_call>\n").removesuffix("\n</tool_call>")
        for script in ("Hm.\n" + LIST, THOUGHT + inner, THOUGHT + LIST.removesuffix("</tool_call>")):
            answer = self.ask(api, script, tools=RUN)
            self.assertEqual(
                [(call.name, call.values) for call in answer.calls], [("run", {"command": "ls"})]
            )
            self.assertEqual((answer.thinking, answer.text, answer.end), ("Hm.", "", "calls"))

    @for_each_api()
    def test_arguments_are_exact_and_typed_by_the_schema(self, api):
        values = {
            "g": 5,
            "f": None,
            "e": [1],
            "d": "007",
            "c": "    if x:\n\ty\n",
            "b": "<b>",
            "a": "pwd && ls",
        }
        either = {"anyOf": [{"type": "integer"}, {"type": "null"}]}
        schema = schema_of(**dict.fromkeys("abcd", "string"), e="array", f=either, g={"$ref": "#/$defs/n"})
        schema["$defs"] = {"n": {"type": "integer"}}
        written = {
            key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()
        }
        (call,) = self.ask(api, THOUGHT + written_call("f", **written), tools={"f": schema}).calls
        self.assertEqual(call.values, values)

    def test_arguments_are_streamed_as_they_are_generated(self):
        for api in self.apis[:4:2]:  # Messages holds a call until it is whole.
            script = THOUGHT + written_call("run", command="early words, and then many more that follow")
            self.server.script(
                script, pause_at=len(self.server.post("/tokenize", {"content": script}).json["tokens"]) - 20
            )
            connection = self.server.send("POST", api.path, api.body(HELLO, tools=RUN) | {"stream": True})
            self.assertTrue(
                any(b"command" in line and b"properties" not in line for line in connection.getresponse())
            )
            self.server.wait_for_pause()
            connection.close()
            self.server.wait_for_queue(running=0, waiting=0)

    @for_each_api()
    def test_a_call_cut_by_the_limit_ends_with_length(self, api):
        tokens = self.server.script(THOUGHT + written_call("run", command="a long command " * 5))
        self.assertEqual(api.ask(HELLO, tools=RUN, limit=len(tokens) - 30).end, "length")

    @for_each_api(Chat, Responses)
    def test_history_with_a_broken_call_is_rendered(self, api):
        for arguments in '{"command": "l', "ls -l", '["ls"]', "":
            call = Call("run", arguments)
            answer = self.ask(
                api, THOUGHT + "Sorry", [*HELLO, Answer(calls=[call]), Result(call, "bad")], tools=RUN
            )
            self.assertEqual(answer.text, "Sorry")
            shown = f"<parameter=arguments>\n{arguments}\n</parameter>\n" * bool(arguments)
            self.assertIn(f"<function=run>\n{shown}</function>", self.last_job()["prompt"])

    @for_each_api(streams=[False])
    def test_tags_in_a_users_or_tools_text_stay_text(self, api):
        tags, call = "</think><|im_end|>", Call("run", "{}")
        specials = self.server.post("/tokenize", {"content": tags}).json["tokens"]
        counts = []
        for text in ("plain", tags):
            self.ask(api, THOUGHT + "Hi", [("user", text), Answer(calls=[call]), Result(call, text)])
            job = self.last_job()
            self.assertEqual(job["prompt"].count(text), 2)
            counts.append([job["tokens"].count(token) for token in specials])
        self.assertEqual((len(specials), counts[0]), (2, counts[1]))

    @for_each_api()
    def test_a_character_split_over_tokens(self, api):
        text = "é 日本 🦀"
        self.assertGreater(self.server.post("/tokenize", {"content": "🦀"}).json["count"], 1)
        answer = self.ask(api, f"{text}\n</think>\n\n{text}")
        self.assertEqual((answer.thinking, answer.text), (text, text))

    @for_each_api(Chat, Messages)
    def test_a_stop_string_split_over_tokens(self, api):
        stops = {"stop" if isinstance(api, Chat) else "stop_sequences": ["QZX🦀"]}
        answer = self.ask(api, THOUGHT + "one QZX two QZX🦀 three", extra=stops)
        self.assertEqual((answer.text, answer.end), ("one QZX two ", "stop"))

    @for_each_api()
    def test_a_schema_is_enforced_on_a_model_that_generates_noise(self, api):
        schema = schema_of(colour={"enum": ["red", "green"]}, ripe="boolean")
        answer = self.ask(api, "Certainly!", schema=schema, effort="none", extra={"seed": 1})
        jsonschema.validate(json.loads(answer.text), schema)

    @for_each_api()
    def test_the_choice_of_tool_is_enforced(self, api):
        tools = {"run": schema_of(fast="boolean"), "stop": schema_of(now="boolean")}
        how = {"tools": tools, "effort": "none", "extra": {"seed": 1}}
        required = self.ask(api, "No.", choice="required", **how).calls[0]
        jsonschema.validate(required.values, tools[required.name])
        named = self.ask(api, written_call("run", fast="true"), choice="stop", **how).calls[0]
        self.assertEqual(named.name, "stop")
        self.assertEqual(
            self.ask(api, written_call("run", fast="true"), choice="none", limit=50, **how).calls, []
        )

    @for_each_api(streams=[True])
    def test_a_budget_ends_the_thinking(self, api):
        budget = {"reasoning_budget_tokens": 8}
        if isinstance(api, Messages):
            budget = {"thinking": {"type": "enabled", "budget_tokens": 8}}
        answer = self.ask(api, "1 2 3 4 5 6 7 8 9 " * 9, limit=120, extra=budget | {"seed": 1})
        self.assertTrue(answer.thinking.startswith("1 2 3"))
        self.assertNotIn("9", answer.thinking)
        self.assertTrue(answer.text)

    @for_each_api()
    def test_a_last_message_from_the_assistant_is_continued(self, api):
        answer = self.ask(api, " blue.", [*HELLO, Answer("The sky is")])
        self.assertEqual((answer.thinking, answer.text), ("", " blue."))
        self.assertTrue(self.last_job()["prompt"].endswith("</think>\n\nThe sky is"))
