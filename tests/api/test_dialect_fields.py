"""Fields that one API has, and that clients expect of the others too."""

import base64
import json

from dialects import HELLO, ApiTest, Chat, Messages, Responses, for_each_api
from harness import THOUGHT, Server, chat, written_call


class Thinking(ApiTest):
    options = ("--reasoning-budget-tokens", 0)

    @for_each_api(streams=[False])
    def test_each_way_to_turn_thinking_off(self, api):
        for fields in [
            {"thinking_budget_tokens": 0},
            {"reasoning_budget_tokens": "0", "reasoning_effort": "high"},
            {"thinking": {"type": "disabled"}},
            {"thinking": {"type": "enabled", "budget_tokens": 0}},
            {"reasoning": {"enabled": False}},
            {"think": False},
            {"thinking": "disabled"},
            {"reasoning": {"effort": "none"}},
            {"chat_template_kwargs": {"thinking": False}},
            {"chat_template_kwargs": {"thinking_budget": 0}},
            {"chat_template_kwargs": {"enable_thinking": 0}},
            {"chat_template_kwargs": {"thinking": "false"}},
            {"enable_thinking": 0},
            {"reasoning": False},
            {"thinking": {"enabled": False}},
            {"thinking": {"type": "off"}},
            {"reasoning_effort": "off"},
            {"reasoning_effort": "none", "thinking_budget_tokens": 100},
        ]:
            answer = self.ask(api, "Hi", extra=fields)
            self.assertEqual((answer.thinking, answer.text), ("", "Hi"), fields)
            self.assertTrue(self.last_job()["prompt"].endswith("</think>\n\n"))

    @for_each_api(streams=[False])
    def test_a_default_of_0_and_a_request_for_minus_1_are_no_limit(self, api):
        for fields in {}, {"thinking_budget_tokens": -1}:
            self.assertEqual(self.ask(api, THOUGHT + "Hi", extra=fields).thinking.strip(), "Hm.")

    def test_a_request_s_controls_come_before_the_defaults(self):
        template = self.server.folder / "controls.jinja"
        template.write_text("{{ enable_thinking }},{{ reasoning_effort }},{{ thinking }}")
        low, off = {"reasoning_effort": "low"}, {"enable_thinking": False}
        with Server("--chat-template", template) as server:
            for variables, defaults, fields, prompt in [
                (low, {}, {}, "True,low,"),
                (low, {}, {"reasoning_effort": "high"}, "True,high,"),
                ({"reasoning_effort": "none"}, {}, {}, "False,,"),
                (off, low, {}, "False,low,"),
                (off, {}, {"reasoning": {"max_tokens": 100}}, "True,,"),
                ({"thinking": False}, {}, {}, "False,,False"),
                ({"thinking": False}, {}, {"think": True}, "True,,True"),
                ({}, {}, {"thinking_budget_tokens": 100}, "True,,"),
                ({}, {"reasoning_budget_tokens": 100}, {}, ",,"),
                ({}, {"reasoning_effort": "off"}, {}, "False,,"),
                *(({}, low, {"reasoning_effort": word}, "True,low,") for word in ("default", "auto", "")),
            ]:
                settings = dict.fromkeys(["reasoning_effort", "reasoning_budget_tokens"]) | defaults
                server.post("/settings", settings | {"chat_template_kwargs": variables})
                server.post(Chat.path, {"messages": chat("Hi")["messages"], "max_tokens": 1} | fields)
                self.assertEqual(server.jobs()[-1]["prompt"], prompt, (variables, defaults, fields))
            bad = {"chat_template_kwargs": {"reasoning_effort": "very"}}
            self.assertEqual(server.post("/settings", bad).status, 400)

    @for_each_api()
    def test_a_short_reply_has_room_for_its_answer(self, api):
        for limit in 200, 40:
            answer = self.ask(
                api, "1 2 3 4 5 6 7 8 9 " * 40, limit=limit, extra={"seed": 1, "ignore_eos": True}
            )
            self.assertTrue(answer.thinking.startswith("1 2 3"))
            self.assertLessEqual(len(answer.thinking), limit // 2 + 2)
            self.assertTrue(answer.text)


class Spellings(ApiTest):
    def test_another_server_s_field_does_what_our_own_does(self):
        hello, system = {"role": "user", "content": "Hi"}, {"role": "system", "content": "Be brief."}

        def outcome(fields):
            self.server.script(THOUGHT + "One two three")
            reply = self.server.post(Chat.path, {"messages": [hello]} | fields).json
            return self.last_job()["prompt"], reply["usage"]["completion_tokens"]

        for theirs, ours in [
            ({"system": "Be brief."}, {"messages": [system, hello]}),
            ({"max_new_tokens": 3}, {"max_tokens": 3}),
            ({"max_tokens": 500, "max_completion_tokens": 3}, {"max_tokens": 3}),
        ]:
            self.assertEqual(outcome(theirs), outcome(ours))
            self.assertNotEqual(outcome(theirs), outcome({}))


class Parts(ApiTest):
    def test_a_text_file_is_shown_and_another_leaves_a_note(self):
        def digits(data):
            return base64.b64encode(data).decode()

        text, note = "café, 7 €\n", "[file omitted]"
        url = "data:text/plain;base64," + digits(text.encode())
        source = {"type": "base64", "media_type": "text/plain", "data": digits(text.encode("utf-16"))}
        document = {"type": "document", "title": "T", "context": "C", "source": {"type": "text", "data": "D"}}
        result = {"type": "search_result", "title": "T", "source": "S", "content": ["D"]}
        picture = b"\x89PNG\r\n\x1a\n" + bytes(range(99))
        for kind, part, shown in [
            (Messages, document, "[file: T]\n[context: C]\nD"),
            (Messages, result, "[search result: T]\n[source: S]\nD"),
            (Chat, {"type": "file", "file": {"file_data": digits(picture)}}, note),
            *((Chat, {"type": "file", "file_data": word}, word) for word in ("hello", "48151623", "Hi")),
            (Chat, {"type": "file", "file": {"filename": "a.txt", "file_data": url}}, "a.txt]\n" + text),
            (Chat, {"type": "file", "file": {"file_data": digits(text.encode())}}, text),
            (Chat, {"type": "file", "file": {"file_data": "data:text/csv,a%2Cb"}}, "a,b"),
            (Responses, {"type": "input_file", "file_data": url}, text),
            (Messages, {"type": "document", "source": source}, text),
            (Chat, {"type": "file", "file": {"file_data": digits(b"%PDF-1.4")}}, note),
            (Responses, {"type": "input_file", "file_id": "file-1"}, note),
        ]:
            with self.subTest(part):
                body = {kind.turns_field: [{"role": "user", "content": [part, "Read it."]}], "max_tokens": 1}
                self.assertEqual(self.server.post(kind.path, body).status, 200)
                self.assertIn(shown, self.last_job()["prompt"])
                self.assertEqual(self.server.records()[0]["remark"], "1 file omitted" * (shown == note))

    def test_a_text_file_in_windows_1252_is_shown_and_in_another_legacy_encoding_refused(self):
        for text, encoding, parameter, is_shown in [
            ("café;7 €;naïve “ação” Ÿ", "cp1252", ";charset=windows-1252", True),
            ("Łódka", "cp1250", "", False),
            ("ééé", "cp1252", ";charset=ISO-8859-1", True),
            ("日本語のメモ", "shift_jis", "", False),
            ("Привет, мир", "cp1251", "", False),
            ("Łódka", "cp1250", ";charset=windows-1250", False),
            ("caf\xc3\xa9, caf\xc3", "latin-1", "", False),  # UTF-8 that was cut off.
        ]:
            data = f"data:text/csv{parameter};base64," + base64.b64encode(text.encode(encoding)).decode()
            reply = self.server.post(Chat.path, chat([{"type": "file", "file": {"file_data": data}}]))
            if is_shown:
                self.assertIn(text, self.last_job()["prompt"])
            else:
                self.assertIn("save it as UTF-8", reply.json["error"]["message"])

    @for_each_api(Responses)
    def test_responses_give_the_log_probabilities_that_chat_gives(self, api):
        for text, fields in [
            ("Hi there", {"top_logprobs": 3}),
            ("1 2 3 " * 30 + "4", {"include": ["message.output_text.logprobs"]}),
        ]:
            best = fields.get("top_logprobs", 0)
            self.server.script(text)
            asked = {
                "messages": [{"role": "user", "content": "Hello"}],
                "logprobs": True,
                "top_logprobs": best,
            }
            same = {"reasoning_effort": "none", "cache_salt": f"{api} {text}"}
            expected = self.server.post(Chat.path, asked | same).json["choices"][0]["logprobs"]["content"]
            self.server.script(text)
            body = api.body(HELLO, effort="none") | fields | {"extra_body": {"cache_salt": f"{text} {api}"}}
            reply = (api.stream if api.streams else api.create)(body)
            scores = [entry.model_dump() for entry in reply.output[0].content[0].logprobs]
            self.assertEqual(scores, expected)
            self.assertEqual("".join(entry["token"] for entry in scores), text)
            self.assertEqual({len(entry["top_logprobs"]) for entry in scores}, {best})
            self.assertEqual(api.client.responses.retrieve(reply.id).output_text, text)

    def test_each_delta_of_a_response_has_its_own_tokens(self):
        self.server.script(THOUGHT + "Hi there")
        events = self.server.post(
            Responses.path, {"input": "Hello", "top_logprobs": 1, "stream": True}
        ).events
        deltas = [event for event in events if event["type"] == "response.output_text.delta"]
        self.assertEqual(
            "".join(each["token"] for event in deltas for each in event["logprobs"]).strip(), "Hi there"
        )


class Usage(ApiTest):
    options = ("--batch", 1)
    keep_alive = 0.05

    @staticmethod
    def counts(events):
        """At the start of a stream, and at its end."""
        usages = [event.get("message", event).get("usage") for event in events]
        return [usage["input_tokens"] for usage in usages if usage]

    def test_the_input_tokens_of_a_cached_prompt_never_fall(self):
        body = {"messages": [{"role": "user", "content": "word " * 80}], "max_tokens": 1, "stream": True}
        whole = self.counts(self.server.post(Messages.path, body).events)[-1]
        first, last = self.counts(self.server.post(Messages.path, body).events)
        self.assertIn(first, (0, last))
        self.assertLess(last, whole / 4)

        self.server.script("Held", pause_at=1)
        holder = self.server.send("POST", Chat.path, body | {"max_tokens": 9, "reasoning_effort": "none"})
        self.addCleanup(holder.close)
        self.server.wait_for_pause()
        waiting = self.server.send("POST", Messages.path, body)
        self.addCleanup(waiting.close)
        lines = (json.loads(line[5:]) for line in waiting.getresponse() if line.startswith(b"data:"))
        early = [next(lines), next(lines)]
        self.assertEqual([event["type"] for event in early], ["message_start", "ping"])
        self.server.resume()
        self.assertEqual(self.counts([*early, *lines]), [0, last])


class Tools(ApiTest):
    def test_a_choice_of_a_hosted_tool_is_no_error(self):
        search, named = {"type": "web_search"}, {"type": "web_search_20250305", "name": "web_search"}
        for kind, tool, choice in [
            (Messages, named, {"type": "tool", "name": "web_search"}),
            (Messages, named, {"type": "any"}),
            (Chat, search, search),
            (Chat, search, "required"),
            (Chat, named, {"type": "function", "function": {"name": "web_search"}}),
            (Responses, search, "required"),
            (Responses, search, {"type": "allowed_tools", "mode": "required", "tools": [search]}),
        ]:
            body = {kind.turns_field: chat("Hi")["messages"], "tools": [tool], "tool_choice": choice}
            self.assertEqual(self.server.post(kind.path, body | {"max_tokens": 1}).status, 200, body)
            self.assertEqual(self.server.records()[0]["remark"], "1 hosted tool omitted")
        mistaken = chat("Hi", tools=[named], tool_choice={"type": "tool", "name": "other"})
        self.assertEqual(self.server.post(Messages.path, mistaken).status, 400)

    def test_chat_has_custom_tools(self):
        grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": r"\d\+\d"}}
        tool = {"type": "custom", "custom": {"name": "add", "format": grammar}}
        choice = {"type": "custom", "custom": {"name": "add"}}
        body = chat("Hi", tools=[tool], tool_choice=choice, max_tokens=200)
        self.server.script(written_call("add", input="1+2"))
        message = self.apis[0].create(body).choices[0].message
        (call,) = message.tool_calls
        self.assertEqual((call.type, call.custom.name, call.custom.input), ("custom", "add", "1+2"))

        self.server.script(written_call("add", input="1+x"))
        events = self.server.post(Chat.path, body | {"stream": True, "parallel_tool_calls": False}).events
        calls = [call for event in events for call in event["choices"][0]["delta"].get("tool_calls", [])]
        self.assertRegex("".join(call["custom"]["input"] for call in calls), r"^1\+\d$")

        body["messages"] += [message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": "3"}]
        self.server.post(Chat.path, body | {"max_tokens": 1, "cache_salt": "no reply is cached"})
        self.assertIn(written_call("add", input="1+2"), self.last_job()["prompt"])
