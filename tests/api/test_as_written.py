"""Calls that are quoted or badly written, names, and continued thinking, from request to reply."""

import json

from dialects import HELLO, ApiTest, Chat, Messages, Responses, for_each_api, schema_of
from harness import THOUGHT, Server, chat, written_call

SHELL = {"shell": schema_of(command="string", tags="array")}


class AsWritten(ApiTest):
    @for_each_api()
    def test_a_call_in_a_fence_is_text(self, api):
        text = f"Like this:\n```\n{written_call('shell', command='rm -r x')}\n```"
        answer = self.ask(api, THOUGHT + text, tools=SHELL)
        self.assertEqual((answer.text, answer.calls, answer.end), (text, [], "stop"))

    def test_a_call_in_a_fence_that_a_continued_message_opened_is_text(self):
        text = written_call("shell", command="rm -r x") + "\n```"
        tools = [{"type": "function", "function": {"name": "shell", "parameters": SHELL["shell"]}}]
        self.server.script(text)
        request = chat("Hi", "Example:\n```xml\n", tools=tools, max_tokens=300)
        message = self.server.post("/v1/chat/completions", request).json["choices"][0]["message"]
        self.assertEqual((message["content"], message.get("tool_calls")), (text, None))

    @for_each_api()
    def test_arguments_that_are_nearly_json_arrive(self, api):
        in_json = r'<tool_call>{"name": "shell", "arguments": {"command": "grep \d"}}</tool_call>'
        answer = self.ask(api, THOUGHT + in_json + written_call("shell", tags="['red', 'blue']"), tools=SHELL)
        values = [call.values for call in answer.calls]
        self.assertEqual(values, [{"command": r"grep \d"}, {"tags": ["red", "blue"]}])

    @for_each_api()
    def test_a_call_that_cannot_be_read_is_text(self, api):
        for broken in (
            '<tool_call>{"name": "shell", "arguments": {"command": ls}}</tool_call>',
            "<tool_call>\n<function=shell>\n<command>ls</command>\n</function>\n</tool_call>",
        ):
            answer = self.ask(api, THOUGHT + broken, tools=SHELL)
            self.assertEqual((answer.calls, answer.end), ([], "stop"))
            self.assertRegex(answer.text, r"(?s)shell.*command.*ls")

    @for_each_api()
    def test_a_call_that_breaks_after_its_string_began_never_ends_a_reply_as_a_call(self, api):
        in_json = '<tool_call>{"name": "shell", "arguments": {"command": "rm -r /tmp'
        unquoted = in_json + '", "tags": oops}}</tool_call>'
        tagged = "<tool_call>\n<function=shell>\n<parameter=command>\nrm -r /tmp"
        for script in in_json, tagged, unquoted, unquoted + written_call("shell", command="ls"):
            answer = self.ask(api, THOUGHT + script, tools=SHELL)
            broken = [call for call in answer.calls if "rm" in call.arguments]
            if isinstance(api, Messages):
                self.assertEqual(broken, [])
            else:
                self.assertEqual(answer.end, "length", script)
                self.assertRaises(
                    ValueError, json.loads, broken[0].arguments
                )  # Half a command cannot be run.

    @for_each_api()
    def test_wherever_the_limit_cuts_a_call_it_is_not_returned_empty(self, api):
        script = written_call("shell", command="ls -l /tmp")
        for limit in range(1, self.server.post("/tokenize", {"content": script}).json["count"], 2):
            answer = self.ask(api, script, tools=SHELL, effort="none", limit=limit)
            self.assertEqual(answer.end, "length")
            for call in answer.calls:
                if isinstance(api, Messages):
                    self.assertEqual(call.values, {"command": "ls -l /tmp"})
                else:
                    self.assertRegex(call.arguments, '^{"command": ?"l')

    @for_each_api(Responses)
    def test_a_custom_tool_s_call_has_its_input_or_is_left_out(self, api):
        script = written_call("patch", text="a long patch " * 9)
        for limit, inputs in (400, ["a long patch " * 9]), (60, []):
            self.server.script(script)
            body = api.body(HELLO, effort="none", limit=limit) | {
                "tools": [{"type": "custom", "name": "patch"}]
            }
            reply = (api.stream if api.streams else api.create)(body)
            self.assertEqual([item.input for item in reply.output], inputs)

    @for_each_api(Responses)
    def test_a_resent_output_is_not_continued(self, api):
        said = {"type": "message", "role": "assistant", "status": "completed", "content": "Hi"}
        self.server.post(api.path, {"input": [*api.items(HELLO[0]), said], "max_output_tokens": 1})
        self.assertIn("Hi<|im_end|>", self.last_job()["prompt"])

    @for_each_api()
    def test_open_thinking_is_continued(self, api):
        answer = self.ask(api, " add.\n</think>\n\nFour", [*HELLO, ("assistant", "<think>\nFirst I")])
        self.assertTrue(self.last_job()["prompt"].endswith("assistant\n<think>\nFirst I"))
        self.assertEqual((answer.thinking, answer.text), (" add.", "Four"))

    @for_each_api(streams=[False])
    def test_a_constraint_goes_on_from_the_begun_answer(self, api):
        choice = {"extra": {"guided_choice": ["yes", "no"]}}
        schema = {"schema": schema_of(ripe="boolean")}
        for begun, how, script, text in [
            ("y", choice, "yes", "es"),
            ("<think>\n\n</think>\n\nn", choice, "no", "o"),
            ("Answer: ", choice, "no", "no"),
            ('{"ripe": tr', schema, "ue}", "ue}"),
            ("<think>\n\n</think>\n\n", schema, '{"ripe": true}', '{"ripe": true}'),
            ("<think>\nFirst", schema, THOUGHT + '{"ripe": true}', '{"ripe": true}'),
        ]:
            self.assertEqual(self.ask(api, script, [*HELLO, ("assistant", begun)], **how).text, text, begun)

    @for_each_api(streams=[False])
    def test_a_request_may_ask_for_a_new_turn(self, api):
        for fields in {"add_generation_prompt": True}, {"continue_final_message": False}:
            self.ask(api, THOUGHT + "Two", [*HELLO, ("assistant", "One")], extra=fields)
            self.assertIn("One<|im_end|>", self.last_job()["prompt"])

    @for_each_api(Responses)
    def test_an_item_that_was_cut_is_incomplete_and_is_continued(self, api):
        self.server.script(THOUGHT + "The quick brown fox jumps over the lazy dog. " * 3)
        body = api.body(HELLO, limit=30)
        output = (api.stream if api.streams else api.create)(body).output
        self.assertEqual([item.status for item in output], ["completed", "incomplete"])
        api.create(body | {"input": body["input"] + [item.to_dict() for item in output]})
        self.assertTrue(self.last_job()["prompt"].endswith(output[1].content[0].text))

    def test_a_name_reaches_the_template(self):
        template = self.server.folder / "names.jinja"
        template.write_text("{% for m in messages %}{{ m.name }}: {{ m.content }}{% endfor %}")
        turns = [{"role": "user", "content": "Hi", "name": "ann"}]
        with Server("--chat-template", template) as server:
            for kind in Chat, Responses, Messages:
                server.post(kind.path, {kind.turns_field: turns, "max_tokens": 1})
                self.assertEqual(server.jobs()[-1]["prompt"], "ann: Hi")

    def test_a_message_s_other_fields_reach_the_template(self):
        details = [{"type": "reasoning.text", "text": "Mark"}, {"type": "reasoning.encrypted", "data": "x"}]
        thought = "<think>\nMark\n</think>"
        for fields, shown, remark in [
            ({"refusal": "Mark"}, "Mark<|im_end|>", ""),
            ({"thinking": "Mark"}, thought, ""),
            ({"reasoning_content": "", "reasoning": "Mark"}, thought, ""),
            ({"reasoning": "Mark", "reasoning_details": details}, thought, ""),
            ({"reasoning_details": details}, thought, "1 unknown part omitted"),
            ({"content": [{"type": "thinking", "thinking": "Mark"}]}, thought, ""),
        ]:
            body = chat("Hi", None, "More")
            body["messages"][1] |= fields
            self.server.post(Chat.path, body)
            self.assertIn(shown, self.last_job()["prompt"])
            self.assertEqual(self.server.records()[0]["remark"], remark)

    def test_a_tool_s_examples_reach_the_template(self):
        tool = {"name": "shell", "input_schema": SHELL["shell"], "input_examples": [{"command": "uptime"}]}
        self.server.post(Messages.path, chat("Hi", tools=[tool]))
        self.assertIn("uptime", self.last_job()["prompt"])

    def test_top_logprobs_alone_asks_for_log_probabilities(self):
        self.server.script("A")
        (entry,) = self.server.post(Chat.path, chat("Hi", top_logprobs=2)).json["choices"][0]["logprobs"][
            "content"
        ]
        self.assertEqual((entry["token"], len(entry["top_logprobs"])), ("A", 2))
