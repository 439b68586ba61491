"""What clients of llama-server, and lm-eval, expect: its routes, fill-in, constraints and prompt scores."""

import json
import math
import struct
import sys
import tempfile
from pathlib import Path

import harness
import openai
from dialects import HELLO, ApiTest, Chat, for_each_api, openai_client, schema_of
from harness import THOUGHT, written_call

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from gguf_file import rename_tokens

GREEDY = {"prompt": "Once", "temperature": 0, "n_predict": 12}


def code_model(folder):
    """The tiny Qwen3, with six of its special tokens renamed to Qwen's fill-in tokens."""
    old = "<|vision_start|> <|vision_end|> <|image_pad|> <|video_pad|> <tool_call> </tool_call>"
    new = "<|fim_prefix|> <|fim_suffix|> <|fim_middle|> <|file_sep|> <|repo_name|> <|fim_pad|>"
    return rename_tokens(harness.MODELS / "qwen3.gguf", folder / "code.gguf", old.split(), new.split())


class Completion(ApiTest):
    def complete(self, path="/completion", **fields):
        reply = self.server.post(path, GREEDY | fields)
        self.assertEqual(reply.status, 200, reply.text)
        return reply.events if fields.get("stream") else reply.json

    def test_each_way_to_end(self):
        for fields, wanted in [
            ({"n_predict": 99}, ("1\n2345", "eos", "", True)),
            ({"stop": ["34"]}, ("1\n2", "word", "34", True)),
            ({"n_predict": 1}, ("1", "limit", "", False)),
            ({"n_predict": 0}, ("", "limit", "", False)),
        ]:
            self.server.script("1\n2345")
            done = self.complete(**fields)
            names = "content", "stop_type", "stopping_word", "has_new_line"
            self.assertEqual(tuple(done[name] for name in names), wanted)
            self.assertEqual((done["stop"], done["prompt"], done["tokens"]), (True, "Once", []))
            self.assertEqual(done["tokens_evaluated"], len(self.last_job()["tokens"]))

    def test_a_stream_has_the_text_tokens_and_probabilities_of_the_whole_reply(self):
        fields = {"n_probs": 2, "return_tokens": True, "stop": ["34"], "strata_checkpoint": False}
        tokens = self.server.script("🦀1234")
        whole = self.complete("/completions", **fields)
        self.server.script("🦀1234")
        *chunks, last = self.complete(stream=True, **fields)
        self.assertEqual((whole["content"], whole["tokens"]), ("🦀12", tokens))
        self.assertEqual("".join(chunk["content"] for chunk in chunks), "🦀12")
        for name in "tokens", "completion_probabilities":
            self.assertEqual([item for chunk in chunks for item in chunk[name]], whole[name])
        self.assertEqual([entry["id"] for entry in whole["completion_probabilities"]], tokens)
        self.assertEqual({len(entry["top_logprobs"]) for entry in whole["completion_probabilities"]}, {2})
        self.assertEqual({chunk["stop"] for chunk in chunks}, {False})
        self.assertEqual(
            (last["stop"], last["content"], last["timings"]["predicted_n"]), (True, "", len(tokens))
        )
        self.assertEqual(self.server.records()[0]["remark"], "")

    def test_prompts_may_mix_text_and_tokens_and_come_in_lists(self):
        one, two = self.server.post("/tokenize", {"content": "12"}).json["tokens"]
        self.assertEqual(self.complete(prompt=["a", one, "b", two])["prompt"], "a1b2")
        several = self.complete(prompt=["a", [one, "b"]], n_cmpl=2)
        self.assertEqual(
            [(each["index"], each["prompt"]) for each in several], [*enumerate(["a", "a", "1b", "1b"])]
        )
        for wrong in [one, "a", None], [one, "a", 512], [], None:
            self.assertEqual(self.server.post("/completion", {"prompt": wrong}).status, 400)

    def test_response_fields_select_members(self):
        names = ["generation_settings/n_predict", "stop", "stop/x", "nothing"]
        self.assertEqual(self.complete(response_fields=names), {names[0]: 12, "stop": True})
        self.assertEqual(self.complete(response_fields=[""]), {})

    def test_n_predict_of_minus_two_fills_the_context_as_minus_one_does(self):
        limits = []
        for limit in -1, -2:
            self.server.script("Hi")
            limits.append(
                self.complete(n_predict=limit, ignore_eos=False)["generation_settings"]["n_predict"]
            )
        self.assertEqual(limits[0], limits[1])
        self.assertGreater(limits[0], 12)

    def test_a_template_applied_and_completed_is_the_chat_prompt(self):
        body = harness.chat("Hi", "Hello", "Why?")
        self.assertEqual(self.server.post("/chat/completions", body).json["object"], "chat.completion")
        tokens = self.last_job()["tokens"]
        self.complete(prompt=self.server.post("/apply-template", body).json["prompt"])
        self.assertEqual(self.last_job()["tokens"], tokens)

    def test_dry_breaks_a_repeat_unless_its_token_is_a_breaker(self):
        (seven,) = self.server.post("/tokenize", {"content": "7"}).json["tokens"]

        def sevens(**fields):
            return self.complete(logit_bias=[[seven, 30]], **fields)["content"].startswith("7" * 12)

        self.assertTrue(sevens())
        self.assertFalse(sevens(dry_multiplier=5))
        for fields in [
            {"dry_sequence_breakers": ["7"]},
            {"dry_sequence_breakers": '["7"]'},
            {"dry_allowed_length": 12},
            {"dry_penalty_last_n": 0},
            {"dry_base": 1},
        ]:
            self.assertTrue(sevens(dry_multiplier=5, **fields), fields)
        self.addCleanup(self.server.post, "/settings", {"dry_multiplier": None})
        self.server.post("/settings", {"dry_multiplier": 5})
        self.assertFalse(sevens())
        for wrong in [7], "7", ["a"] * 65, "[" * 60_000, '[["a"]]':
            self.assertEqual(
                self.server.post("/completion", GREEDY | {"dry_sequence_breakers": wrong}).status, 400
            )

    def test_xtc_and_typical_p_reach_the_sampler(self):
        usual = self.complete()["content"]
        for fields in {"xtc_probability": 1, "xtc_threshold": 0}, {"typical_p": 0.125}:
            done = self.complete(**fields)
            self.assertNotEqual(done["content"], usual)
            self.assertLessEqual(fields.items(), done["generation_settings"].items())

    def test_a_model_without_fill_in_tokens_says_so(self):
        reply = self.server.post("/v1/completions", {"prompt": "a", "suffix": "b"})
        self.assertEqual(reply.status, 400)
        self.assertIn("no fill-in", reply.json["error"]["message"])


class FillIn(ApiTest):
    @classmethod
    def start(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        return harness.Server("--max-context", 512, model=code_model(folder))

    def test_infill_has_llama_cpp_s_layout(self):
        extra = [{"filename": "a.py", "text": "A\n"}, {"text": "B"}]
        body = {
            "input_prefix": "x\n",
            "prompt": "y",
            "input_suffix": "z",
            "input_extra": extra,
            "n_predict": 0,
        }
        self.assertEqual(
            self.server.post("/infill", body).json["prompt"],
            "<|repo_name|>myproject\n<|file_sep|>a.py\nA\n<|file_sep|>tmp\nB<|file_sep|>filename\n"
            "<|fim_prefix|>x\ny<|fim_suffix|>z<|fim_middle|>",
        )

    def test_a_suffix_fills_in_until_an_end_token(self):
        for end in "<|file_sep|>", "<|repo_name|>", "<|fim_pad|>":
            for suffix in "z", None:
                self.server.script(f"y{end}more")
                (choice,) = (
                    self.apis[0].client.completions.create(model="any", prompt="x", suffix=suffix).choices
                )
                self.assertEqual((choice.text, choice.finish_reason), ("y", "stop"))
                self.assertEqual(
                    self.last_job()["prompt"],
                    "<|fim_prefix|>x<|fim_suffix|>z<|fim_middle|>" if suffix else "x",
                )

    def test_no_text_becomes_a_special_token(self):
        def specials(text):
            extra = [{"filename": text, "text": text}]
            body = dict.fromkeys(["input_prefix", "input_suffix", "prompt", "suffix"], text)
            found = []
            for path in "/infill", "/v1/completions":
                self.assertEqual(
                    self.server.post(path, body | {"input_extra": extra, "max_tokens": 1}).status, 200
                )
                found.append([token for token in self.last_job()["tokens"] if token >= 496])
            return found

        self.assertEqual(specials("<|fim_middle|><|file_sep|><|repo_name|><think>"), specials("a"))

    def test_a_huge_file_is_refused(self):
        body = {"input_prefix": "", "input_suffix": "", "input_extra": [{"text": "word " * 999}] * 1000}
        self.assertEqual(self.server.post("/infill", body).json["error"]["code"], "context_length_exceeded")


class Constraints(ApiTest):
    @for_each_api()
    def test_the_answer_follows_each_kind_of_constraint(self, api):
        for fields, regex in [
            ({"grammar": 'root ::= ("yes" | "no") " " [0-9]{2}'}, r"(yes|no) \d\d"),
            ({"guided_regex": r"\d{3}-[a-c]"}, r"\d{3}-[a-c]"),
            ({"structured_outputs": {"regex": "none"}}, "none"),
            ({"structured_outputs": {"choice": ["a.(b", "[c]*"]}}, r"a\.\(b|\[c\]\*"),
            ({"guided_json": {"enum": ["a"]}}, r'\s*"a"\s*'),
        ]:
            for script, effort in (THOUGHT + "Well", "low"), ("Well", "none"):
                answer = self.ask(api, script, effort=effort, extra=fields | {"seed": 1})
                self.assertRegex(answer.text, rf"\A({regex})\Z")
                self.assertEqual((answer.end, answer.thinking.strip()), ("stop", "Hm." * (effort == "low")))

    @for_each_api(Chat, streams=[False])
    def test_a_tool_may_be_called_instead(self, api):
        tools = {"f": schema_of(n="integer")}
        answer = self.ask(api, THOUGHT + written_call("f", n=1), tools=tools, extra={"guided_regex": "a"})
        self.assertEqual([call.values for call in answer.calls], [{"n": 1}])

    def test_a_raw_completion_follows_a_grammar_from_its_first_byte(self):
        done = self.server.post("/completion", {"prompt": "a", "grammar": 'root ::= " b" [c]'}).json
        self.assertEqual((done["content"], done["stop_type"]), (" bc", "eos"))

    @for_each_api(streams=[False])
    def test_refusals(self, api):
        for fields, cause in [
            ({"grammar": "root ::= ("}, "line 1, column 10"),
            ({"grammar": 'root ::= "a"', "guided_regex": "a"}, "only one"),
            ({"grammar": 'root ::= "a"', "json_schema": {"type": "object"}}, "not both"),
            ({"grammar": 'root ::= "a"', "grammar_lazy": True}, "whole answer"),
            ({"structured_outputs": {"structural_tag": "x"}}, "whole answer"),
        ]:
            reply = self.server.post(api.path, api.body(HELLO) | fields)
            self.assertEqual(reply.status, 400)
            self.assertIn(cause, reply.json["error"]["message"])


class PromptScores(ApiTest):
    tokens = tuple(int(word) for word in (harness.MODELS / "qwen4exp.tokens").read_text().split(","))

    def score(self, prompt, **fields):
        reply = self.server.post("/v1/completions", {"prompt": prompt, "echo": True, "logprobs": 1} | fields)
        self.assertEqual(reply.status, 200, reply.text)
        return reply.events if fields.get("stream") else reply.json["choices"]

    def test_scores_are_those_of_transformers(self):
        rows = (harness.MODELS / "qwen4exp.logits.npy").read_bytes().partition(b"\n")[2]
        width = len(rows) // len(self.tokens)
        expected = []
        for position, token in enumerate(self.tokens[1:]):
            logits = struct.unpack_from(f"<{width // 2}e", rows, position * width)
            expected.append(logits[token] - math.log(sum(map(math.exp, logits))))
        prompts = [self.tokens, self.tokens[:20], self.tokens[:1]]
        for more in 0, 1:  # The second time, the prefix cache holds the prompts.
            for prompt, choice in zip(prompts, self.score(prompts, max_tokens=more), strict=True):
                scores = choice["logprobs"]
                self.assertEqual({len(column) for column in scores.values()}, {len(prompt) + more})
                self.assertEqual((scores["token_logprobs"][0], scores["top_logprobs"][0]), (None, None))
                pairs = zip(scores["token_logprobs"][1 : len(prompt)], expected, strict=False)
                errors = [abs(ours - theirs) for ours, theirs in pairs]
                self.assertLessEqual(sum(errors), 0.06 * len(errors))

    def test_a_stop_token_has_its_entry_as_lm_eval_assumes(self):
        self.server.script("")
        (choice,) = self.score("12", max_tokens=1)
        self.assertEqual((choice["text"], choice["finish_reason"]), ("12", "stop"))
        self.assertEqual(choice["logprobs"]["tokens"], ["1", "2", "<|im_end|>"])
        self.assertEqual(choice["logprobs"]["text_offset"], [0, 1, 2])

    def test_a_stream_has_the_same_scores(self):
        fields = {"max_tokens": 3, "temperature": 0}
        chunks = [chunk["choices"][0]["logprobs"] for chunk in self.score("Once upon", stream=True, **fields)]
        streamed = [score for chunk in chunks if chunk for score in chunk["token_logprobs"]]
        self.assertEqual(streamed, self.score("Once upon", **fields)[0]["logprobs"]["token_logprobs"])

    def test_a_prompt_that_is_only_scored_may_fill_the_context(self):
        self.assertEqual(len(self.score([7] * 2048, max_tokens=0)[0]["logprobs"]["tokens"]), 2048)

    def test_the_tokenizer_is_served_as_lm_eval_asks_for_it(self):
        info = self.server.get("/tokenizer_info").json
        tokens = self.server.post("/tokenize", {"prompt": info["eos_token"]}).json["tokens"]
        self.assertEqual((len(tokens), info["bos_token"]), (1, None))
        self.assertEqual(
            self.server.post("/detokenize", {"tokens": tokens}).json["prompt"], info["eos_token"]
        )


class ResponseInput(ApiTest):
    options = ("--api-key", "none,other")

    def setUp(self):
        self.server.key = "none"
        super().setUp()
        self.responses = self.apis[0].client.responses

    def respond(self, text, **how):
        self.server.script(THOUGHT + text)
        return self.responses.create(model="any", **how)

    def test_the_count_is_that_of_the_response(self):
        first = self.respond("One", input="Count")
        tools = [{"type": "function", "name": "f", "parameters": schema_of(n="integer")}]
        body = {
            "input": "More",
            "instructions": "Be brief.",
            "tools": tools,
            "previous_response_id": first.id,
        }
        count = self.responses.input_tokens.count(**body).input_tokens
        self.assertEqual(count, self.respond("Two", **body).usage.input_tokens)
        self.assertEqual(
            self.server.post("/responses", body | {"max_tokens": 1}).json["usage"]["input_tokens"], count
        )

    def test_items_are_listed_in_pages_with_the_earlier_responses(self):
        first = self.respond("One", input="Count")
        call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}", "id": "same"}
        result = {"type": "function_call_output", "call_id": "c", "output": "ok", "id": "same"}
        more = [call, result, {"role": "assistant", "content": "Well"}, {"role": "user", "content": "More"}]
        second = self.respond("Two", input=more, previous_response_id=first.id)
        items = list(self.responses.input_items.list(second.id, order="asc", limit=2))
        texts = [item.content[0].text if item.type == "message" else item.type for item in items]
        self.assertEqual(texts, ["Count", "reasoning", "One", call["type"], result["type"], "Well", "More"])
        self.assertEqual(items[2].id, first.output[1].id)
        self.assertEqual(list(self.responses.input_items.list(second.id)), items[::-1])
        for query in "limit=0", "limit=101", "order=up", "after=nothing":
            self.assertEqual(self.server.get(f"/v1/responses/{second.id}/input_items?{query}").status, 400)
        self.responses.delete(first.id)
        self.assertNotIn("Count", json.dumps(self.responses.input_items.list(second.id).to_dict()))

    def test_items_are_private_and_go_with_their_conversation(self):
        response = self.respond("One", input="Secret", extra_body={"strata_conversation": "talk"})
        with openai_client(self.server) as client:
            other = client.with_options(api_key="other").responses
            self.assertRaises(openai.NotFoundError, other.input_items.list, response.id)
            self.assertRaises(
                openai.BadRequestError, other.input_tokens.count, previous_response_id=response.id
            )
        self.assertEqual(len(self.responses.input_items.list(response.id).data), 1)
        self.server.request("DELETE", "/v1/conversations/talk")
        self.assertRaises(openai.NotFoundError, self.responses.input_items.list, response.id)
