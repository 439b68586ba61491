"""The settings of a request, and what only one API has."""

import json
import math
import struct
import tempfile
from pathlib import Path

import harness
import jsonschema
import openai
from dialects import HELLO, ApiTest, Chat, Messages, Responses, for_each_api, schema_of
from harness import THOUGHT, written_call

ASKING = {"model": "any", "messages": [{"role": "user", "content": "Hello"}]}


class Settings(ApiTest):
    """With a template that shows the effort, and a default for it."""

    @classmethod
    def setUpClass(cls):
        template = Path(cls.enterClassContext(tempfile.TemporaryDirectory())) / "effort.jinja"
        usual = (harness.ROOT / "tests/fixtures/chat-template.jinja").read_text()
        template.write_text("effort={{ reasoning_effort }};" + usual)
        cls.options = ("--chat-template", template, "--reasoning-effort", "medium", "--min-p", 0.25)
        super().setUpClass()

    def job_for(self, api, **how):
        api.ask(HELLO, limit=1, **how)
        return self.last_job()

    @for_each_api(streams=[False])
    def test_every_effort_is_mapped(self, api):
        self.assertRegex(self.job_for(api, extra={"think": "low"})["prompt"], "^effort=low;")
        levels = {"minimal": "low", "low": "low", "medium": "medium", None: "medium"}
        for effort, level in (levels | dict.fromkeys(["high", "xhigh", "max"], "high")).items():
            self.assertRegex(self.job_for(api, effort=effort)["prompt"], rf"(?s)^effort={level};.*<think>\n$")
        for how in ({"effort": "none"}, {"extra": {"chat_template_kwargs": {"enable_thinking": False}}}):
            self.assertTrue(self.job_for(api, **how)["prompt"].endswith("</think>\n\n"))

    @for_each_api(Messages, streams=[False])
    def test_messages_may_think_only_on_request(self, api):
        setting = {"anthropic_thinking": "on_request"}
        self.assertEqual(self.server.post("/settings", setting).status, 200)
        self.addCleanup(self.server.post, "/settings", {"anthropic_thinking": None})
        self.assertTrue(self.job_for(api)["prompt"].endswith("</think>\n\n"))
        self.assertTrue(
            self.job_for(api, extra={"thinking": {"type": "adaptive"}})["prompt"].endswith("<think>\n")
        )

    @for_each_api(streams=[False])
    def test_sampling_comes_from_the_request_then_the_server_then_the_model(self, api):
        job = self.job_for(api, extra={"top_k": "7", "repeat_penalty": 1.5, "repeat_last_n": 9, "seed": 3})
        wanted = {"top_k": 7, "repetition_penalty": 1.5, "penalty_window": 9, "seed": 3, "min_p": 0.25}
        self.assertEqual({name: job[name] for name in wanted}, wanted)
        self.assertEqual(self.job_for(api, extra={"min_p": 0})["min_p"], 0)
        self.assertEqual(self.job_for(api, effort="none")["presence_penalty"], 1.5)
        self.assertEqual(self.job_for(api, effort="none", extra={"temperature": 0})["presence_penalty"], 0)

    @for_each_api(Chat, streams=[False])
    def test_hints_for_the_prefix_cache(self, api):
        self.assertEqual(self.job_for(api, extra={"strata_checkpoint": False})["boundaries"], [])
        self.assertEqual(self.job_for(api, extra={"strata_prefix": {"tokens": 3}})["boundaries"][0], 3)
        self.assertEqual(
            self.job_for(api, extra={"strata_tune": {"pcie_frac": 0.5}})["tokens"],
            self.job_for(api)["tokens"],
        )

    @for_each_api(streams=[False])
    def test_a_shared_prefix_is_the_first_boundary(self, api):
        def boundaries(**hint):
            turns = [("system", "Be brief"), ("user", "A text"), ("user", "Another"), ("user", "Why?")]
            api.ask(turns, limit=1, extra={"strata_prefix": hint})
            return self.last_job()["boundaries"]

        usual = boundaries()
        self.assertEqual(len(usual), 4)
        for count, first in (0, 0), (1, 0), (2, 1), (3, 2), (99, 0):
            self.assertEqual(boundaries(messages=count), usual[first:])
        self.assertEqual(boundaries(tokens=usual[1] + 2), [usual[1] + 2, *usual[2:]])
        self.assertEqual(boundaries(tokens=9999), usual)


class Fields(ApiTest):
    def setUp(self):
        super().setUp()
        self.openai, self.anthropic = self.apis[0].client, self.apis[-1].client

    def complete(self, **how):
        return self.openai.completions.create(**{"model": "any", "prompt": "Once", "max_tokens": 12} | how)

    @for_each_api(streams=[False])
    def test_an_image_is_omitted_and_an_unknown_part_dropped(self, api):
        image = {
            Chat: {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
            Responses: {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
            Messages: {
                "type": "image",
                "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
            },
        }[type(api)]
        api.ask(
            [("user", [{"type": "text", "text": "See"}, image, {"type": "hologram", "text": "no"}])], limit=1
        )
        self.assertIn("user\nSee\n[image omitted]\n[content omitted]<|im_end|>", self.last_job()["prompt"])
        self.server.wait_for_log(rf"{api.path}.*1 image, 1 unknown part omitted")

    @for_each_api(streams=[False])
    def test_the_model_is_told_of_audio_and_video(self, api):
        audio = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
        video = {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AAAA"}}
        api.ask([("user", [{"type": "text", "text": "Hear"}, audio, video])], limit=1)
        self.assertIn("user\nHear\n[audio omitted]\n[video omitted]<|im_end|>", self.last_job()["prompt"])
        self.server.wait_for_log(rf"{api.path}.*1 audio part, 1 video part omitted")

    @for_each_api(streams=[False])
    def test_half_a_surrogate_pair_is_replaced(self, api):
        for text in "a\ud83d", "\ude00\ud83d b", "\ud83d\ud83d\ude00", "\\ud83d\\\ud83d", "\ud83d\n":
            body = json.dumps(api.body([("user", f"<{text}>")], limit=1)).encode()
            self.assertEqual(self.server.post(api.path, body).status, 200)
            mended = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            self.assertIn(f"<{mended}>", self.last_job()["prompt"])

    @for_each_api(streams=[False])
    def test_a_schema_may_come_as_llama_cpp_takes_it(self, api):
        schema = schema_of(ripe="boolean")
        answer = self.ask(api, "Certainly!", effort="none", extra={"json_schema": schema, "seed": 1})
        jsonschema.validate(json.loads(answer.text), schema)

    def test_a_call_in_the_older_form_stays_in_the_history(self):
        call = {"role": "assistant", "function_call": {"name": "f", "arguments": '{"n": 1}'}}
        messages = [*ASKING["messages"], call, {"role": "function", "name": "f", "content": "ok"}]
        self.openai.chat.completions.create(model="any", messages=messages, max_tokens=1)
        self.assertIn(written_call("f", n=1), self.last_job()["prompt"])

    @for_each_api(Chat)
    def test_choices_differ_and_each_is_what_its_seed_gives_alone(self, api):
        def texts(**how):
            body = api.body(HELLO, effort="none", limit=12) | {"temperature": 2} | how
            reply = api.stream(body) if api.streams else api.create(body)
            return [choice.message.content for choice in reply.choices]

        together = texts(n=3, seed=5)
        self.assertEqual(len(set(together)), 3)
        self.assertEqual(together, [texts(seed=seed)[0] for seed in (5, 6, 7)])

    @for_each_api(Chat)
    def test_log_probabilities_spell_the_answer(self, api):
        self.server.script("Hm.</think>A crab: 🦀")
        body = api.body(HELLO) | {"logprobs": True, "top_logprobs": 3}
        entries = (api.stream(body) if api.streams else api.create(body)).choices[0].logprobs.content
        self.assertEqual(bytes(byte for entry in entries for byte in entry.bytes).decode(), "A crab: 🦀")
        for entry in entries:
            best = [other.logprob for other in entry.top_logprobs]
            self.assertEqual((len(best), best), (3, sorted(best, reverse=True)))
            self.assertLessEqual(entry.logprob, best[0])
            self.assertLess(sum(map(math.exp, best)), 1)

    @for_each_api(Chat, Responses)
    def test_log_probabilities_leave_out_markup_calls_and_stop_strings(self, api):
        call, is_chat = written_call("f", n=1), isinstance(api, Chat)
        for script in (
            "A é🦀 <tool B",
            f"A\n\n{call}",
            f"{call}\nl",
            f"A\n{call}\na\n{call}",
            "QQ 🦀QZX c",
            call,
        ):
            self.server.script(THOUGHT + script)
            extra = {"top_logprobs": 1, "stop": "QZX"}
            body = api.body(HELLO, tools={"f": schema_of(n="integer")}) | {"extra_body": extra}
            reply = (api.stream if api.streams else api.create)(body)
            if is_chat:
                text, scores = reply.choices[0].message.content or "", reply.choices[0].logprobs
                entries = scores.content if scores else []
            else:
                parts = [item.content[0] for item in reply.output if item.type == "message"]
                text, entries = reply.output_text, [entry for part in parts for entry in part.logprobs]
            self.assertEqual(bytes(byte for entry in entries for byte in entry.bytes).decode(), text, script)

    def test_a_piece_that_is_not_whole_utf_8_is_a_list_of_bytes(self):
        tokens = self.server.post("/tokenize", {"content": "a🦀", "with_pieces": True}).json["tokens"]
        first, *rest = (token["piece"] for token in tokens)
        self.assertEqual((first, bytes(byte for piece in rest for byte in piece).decode()), ("a", "🦀"))

    def test_progress_and_timings(self):
        tokens = self.server.script(THOUGHT + "Hi")
        body = self.apis[0].body([("user", "Progress " * 20)]) | {"stream": True, "return_progress": True}
        events, length = self.server.post("/v1/chat/completions", body).events, len(self.last_job()["tokens"])
        progress = [event["prompt_progress"] for event in events if "prompt_progress" in event]
        self.assertEqual({step["total"] for step in progress}, {length})
        self.assertGreater(progress[-1]["processed"], progress[0]["processed"])
        timings = events[-1]["timings"]
        self.assertEqual(
            (timings["cache_n"] + timings["prompt_n"], timings["predicted_n"]), (length, len(tokens))
        )

    def test_a_completion_of_tokens_is_what_transformers_predicts(self):
        tokens = [int(word) for word in (harness.MODELS / "qwen4exp.tokens").read_text().split(",")]
        rows = (harness.MODELS / "qwen4exp.logits.npy").read_bytes().partition(b"\n")[2]
        width = len(rows) // len(tokens)
        logits = struct.unpack_from(f"<{width // 2}e", rows, 19 * width)
        scores = (
            self.complete(prompt=tokens[:20], max_tokens=1, temperature=0, logprobs=1).choices[0].logprobs
        )
        self.assertAlmostEqual(
            scores.token_logprobs[0], max(logits) - math.log(sum(map(math.exp, logits))), delta=0.2
        )

    def test_a_completion_is_the_same_streamed_and_from_tokens(self):
        whole = self.complete(seed=1, echo=True).choices[0]
        self.assertTrue(whole.text.startswith("Once"))
        chunks = self.server.post(
            "/v1/completions", {"prompt": "Once", "max_tokens": 12, "seed": 1, "echo": True, "stream": True}
        ).events
        self.assertEqual("".join(chunk["choices"][0]["text"] for chunk in chunks), whole.text)
        tokens = self.server.post("/tokenize", {"content": "Once"}).json["tokens"]
        both = self.complete(prompt=[tokens, "Once"], seed=1).choices
        self.assertEqual(["Once" + choice.text for choice in both], [whole.text] * 2)

    def test_a_bias_forces_or_bans_a_token(self):
        (token,) = self.server.post("/tokenize", {"content": "7"}).json["tokens"]
        forced = self.complete(logit_bias={str(token): 100}, extra_body={"repeat_stop_tokens": 5}).choices[0]
        self.assertEqual((forced.text, forced.finish_reason), ("77777", "length"))
        banned = {str(other): -100 for other in range(512) if other != token}
        self.assertEqual(self.complete(logit_bias=banned).choices[0].text, "7" * 12)

    def test_routing_is_for_one_request(self):
        def scores(**extra):
            reply = self.complete(temperature=0, logprobs=0, extra_body=extra | {"strata_checkpoint": False})
            return reply.choices[0].logprobs.token_logprobs

        exact = scores()
        self.assertEqual(scores(routing="exact"), exact)
        self.assertEqual(len(scores(routing="tail-skip:1")), len(exact))
        self.assertEqual(scores(), exact)

    def test_text_comes_back_from_its_tokens(self):
        text = "é<|im_end|> 🦀"
        parsed, plain = (
            self.server.post("/tokenize", {"content": text, "parse_special": parse}).json["tokens"]
            for parse in (True, False)
        )
        self.assertLess(len(parsed), len(plain))
        for tokens in (parsed, plain):
            self.assertEqual(self.server.post("/detokenize", {"tokens": tokens}).json["content"], text)
        self.assertEqual(self.server.post("/detokenize", {"tokens": [512]}).status, 400)

    @for_each_api(Responses)
    def test_a_custom_tool_s_grammar_is_enforced(self, api):
        def request(syntax, definition, **more):
            grammar = {"type": "grammar", "syntax": syntax, "definition": definition}
            tools = [{"type": "custom", "name": "add", "format": grammar, **more}]
            return api.body(HELLO, effort="none", limit=200) | {"tools": tools}

        sums = 'start: start "+" INT | INT\n%import common.INT'
        for body in request("lark", sums), request("regex", r"\d+(\+\d+)*"):
            for written in "1+22+3", "1+x":
                self.server.script(written_call("add", input=written))
                reply = (api.stream if api.streams else api.create)(body)
                inputs = [item.input for item in reply.output if item.type == "custom_tool_call"]
                self.assertEqual(inputs == [written], written == "1+22+3")
                for text in inputs:
                    self.assertRegex(text, r"^\d+(\+\d+)*$")

        body = request("lark", sums)
        body["tools"].append({"type": "function", "name": "other", "parameters": schema_of(n="integer")})
        body["tool_choice"] = {"type": "allowed_tools", "mode": "auto", "tools": body["tools"][1:]}
        self.server.script(written_call("add", input="x"))
        self.assertNotIn("add", [getattr(item, "name", "") for item in api.create(body).output])

        refused = self.server.post(api.path, request("lark", "start: X"))
        self.assertEqual(refused.status, 400)
        self.assertRegex(refused.json["error"]["message"], 'tool "add": .*undefined rule "X" at line 1')
        self.server.script(written_call("add", input="1+x"))
        self.assertEqual(api.create(request("lark", "start: X", strict=False)).output[0].input, "1+x")

    @for_each_api(Responses)
    def test_custom_and_namespace_tools_round_trip_and_hosted_ones_are_skipped(self, api):
        function = {"type": "function", "name": "find", "parameters": schema_of(n="integer")}
        tools = [
            {
                "type": "custom",
                "name": "patch",
                "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+\\n.+/"},
            },
            {"type": "namespace", "name": "crm", "description": "Customers.", "tools": [function]},
            {"type": "web_search"},
        ]
        calls = written_call("patch", input='*** "a"\n+b') + written_call("crm__find", n=4)
        self.server.script(THOUGHT + calls)
        body = api.body(HELLO) | {"tools": tools}
        _, patch, find = (api.stream(body) if api.streams else api.create(body)).output
        self.assertEqual((patch.type, patch.name, patch.input), ("custom_tool_call", "patch", '*** "a"\n+b'))
        self.assertEqual((find.namespace, find.name, json.loads(find.arguments)), ("crm", "find", {"n": 4}))

        body["input"] += [patch.to_dict(), {"type": "function_call"} | find.to_dict(exclude_none=True)]
        body["input"] += [
            {"type": f"{item.type}_output", "call_id": item.call_id, "output": "ok"} for item in (patch, find)
        ]
        api.create(body | {"max_output_tokens": 1})
        prompt = self.last_job()["prompt"]
        self.assertIn(THOUGHT + calls + "<|im_end|>", prompt)
        self.assertEqual(
            (prompt.count("<tool_response>"), "start: /.+" in prompt, "web_search" in prompt),
            (2, True, False),
        )

    def test_stored_responses(self):
        def respond(text, **how):
            self.server.script(THOUGHT + text)
            return self.openai.responses.create(model="any", **how)

        first = respond("One", input="Count", instructions="Only now.")
        second = respond("Two", input="Go on", previous_response_id=first.id)
        third = respond("Three", input="More", previous_response_id=second.id, store=False)
        self.assertRegex(self.last_job()["prompt"], r"(?s)^<\|im_start\|>user\nCount.*One.*Go on.*Two.*More")
        self.assertEqual(third.usage.input_tokens_details.cached_tokens, second.usage.total_tokens)
        self.assertEqual(self.openai.responses.retrieve(second.id), second)
        respond(
            "Four",
            input=[{"type": "item_reference", "id": second.output[-1].id}, {"role": "user", "content": "?"}],
        )
        self.assertIn("Two", self.last_job()["prompt"])

        self.openai.responses.delete(first.id)
        self.assertRaises(openai.NotFoundError, self.openai.responses.retrieve, first.id)
        for lost in (second, third):
            with self.assertRaises(openai.BadRequestError) as caught:
                self.openai.responses.create(model="any", input="More", previous_response_id=lost.id)
            self.assertEqual(caught.exception.code, "previous_response_not_found")

    def test_a_deferred_tool_is_shown_where_it_is_found(self):
        search = {"name": "search", "input_schema": {"type": "object"}}
        later = {
            "name": "later",
            "description": "Rare.",
            "input_schema": schema_of(n="integer"),
            "defer_loading": True,
        }
        self.server.script(THOUGHT + written_call("search"))
        first = self.anthropic.messages.create(**ASKING, max_tokens=200, tools=[search])
        found = [{"type": "tool_reference", "tool_name": "later"}]
        result = {"type": "tool_result", "tool_use_id": first.content[-1].id, "content": found}
        messages = [*ASKING["messages"], first.to_param(), {"role": "user", "content": [result]}]
        self.server.script(THOUGHT + written_call("later", n=1))
        second = self.anthropic.messages.create(
            model="any", messages=messages, max_tokens=200, tools=[later, search]
        )
        self.assertEqual(second.content[-1].input, {"n": 1})
        self.assertRegex(self.last_job()["prompt"], r"(?s)<tool_response>.*later.*Rare")
        self.assertGreater(second.usage.cache_read_input_tokens, first.usage.input_tokens)

    def test_messages_names_the_stop_sequence(self):
        self.server.script(THOUGHT + "a, b")
        reply = self.anthropic.messages.create(**ASKING, max_tokens=99, stop_sequences=["x", ","])
        self.assertEqual((reply.stop_reason, reply.stop_sequence), ("stop_sequence", ","))
