"""gpt-oss, Gemma 4 and GLM as agents, through each API's official SDK.

The model is the tiny Qwen3 with the family's special tokens, since the replies are scripted. Each family is
tested with a short template of ours. If STRATA_LLAMA_CPP names llama.cpp's source tree, it is also tested
with its publisher's template.
"""

import json
import os
import sys
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

import harness
import ollama
from dialects import HELLO, Answer, ApiTest, Call, Chat, Messages, Result, for_each_api, schema_of

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from gguf_file import rename_tokens

OUR_TEMPLATES = harness.ROOT / "tests/data/text/agents"
LLAMA_CPP = os.environ.get("STRATA_LLAMA_CPP", "")
TOOLS = {"read": schema_of(path="string", line="integer"), "now": schema_of()}
VALUES = {"path": 'C:\\new "é"\n007', "line": 3}
# The special tokens of the tiny Qwen3. The third is its EOS.
QWEN_TOKENS = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>"),
    *("<|video_pad|>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>"),
    *("</think>", "[PAD509]", "[PAD510]", "[PAD511]"),
]


def model_with(tokens: list[str], folder: Path) -> Path:
    fillers = [f"<{number}>" for number in range(len(tokens), len(QWEN_TOKENS))]
    return rename_tokens(harness.MODELS / "qwen3.gguf", folder / "family.gguf", QWEN_TOKENS, tokens + fillers)


class Family:
    """The tests. In a subclass, `thought` and `answer` are what the family's models write around {}."""

    template: Path
    tokens: str
    thought: str
    answer = "{}"
    open_thought: str  # The end of a prompt that leaves the thinking open.
    result = "{1}"  # A pattern for a tool's name and its result.
    efforts: tuple[str, ...] = ()  # What the prompt says for low, medium, high and max.

    @classmethod
    def start(cls) -> harness.Server:
        model = model_with(cls.tokens.split(), Path(cls.enterClassContext(tempfile.TemporaryDirectory())))
        options = ["--chat-template", cls.template, "--max-context", 4096, "--keep-alive", cls.keep_alive]
        return harness.Server(*options, model=model)

    def calling(self) -> str:
        return self.thought.format("I must look.") + self.call("read", VALUES)

    def answering(self, text: str) -> str:
        return self.thought.format("Hm.") + self.answer.format(text)

    def assert_goes_on(self, earlier: Answer, later: Answer) -> None:
        self.assertGreaterEqual(later.reused, earlier.prompt_tokens + earlier.new_tokens - 1)

    @for_each_api()
    def test_two_calls_and_an_answer_each_reuse_all_that_came_before(self, api):
        turns, how = (
            [("system", "Be brief."), ("user", f"Read it, {api}")],
            {"tools": TOOLS, "effort": "high"},
        )
        first = self.ask(api, self.calling(), turns, **how)
        self.assertEqual((first.thinking, first.text, first.end), ("I must look.", "", "calls"))
        self.assertEqual([(call.name, call.values) for call in first.calls], [("read", VALUES)])

        turns += [replace(first, thinking=""), Result(first.calls[0], "the text")]
        second = self.ask(api, self.thought.format("When?") + self.call("now", {}), turns, **how)
        self.assertEqual([(call.name, call.values) for call in second.calls], [("now", {})])
        self.assert_goes_on(first, second)

        turns += [second, Result(second.calls[0], "noon")]
        third = self.ask(api, self.answering("Done é"), turns, **how)
        self.assertEqual((third.thinking, third.text, third.end), ("Hm.", "Done é", "stop"))
        self.assert_goes_on(second, third)

        # These models were trained without the thinking of earlier turns.
        fourth = self.ask(api, self.answering("Bye"), [*turns, third, ("user", "Thanks")], **how)
        self.assertGreater(fourth.reused, first.prompt_tokens - 20)
        self.assertRegex(self.last_job()["prompt"], "(?s)the text.*noon.*Done é.*Thanks")
        self.assertNotRegex(self.last_job()["prompt"], r"I must look|When\?|Hm\.")

    @for_each_api(streams=[False])
    def test_a_result_is_shown_although_its_call_was_trimmed_away(self, api):
        lone = Result(Call("read", "{}", "call_1"), "the lone text")
        for turns in [lone], [Answer("I will."), lone, ("user", "Well?")]:
            api.ask([("user", "Read it"), *turns], tools=TOOLS, limit=1)
            self.assertRegex(self.last_job()["prompt"], r"<tool_response>\s*the lone text\s*</tool_response>")

    @for_each_api(streams=[True])
    def test_a_reply_without_thinking_is_reused_whole(self, api):
        turns = [("user", f"Greet {api}")]
        first = self.ask(api, self.answer.format("Hi"), turns, effort="none")
        self.assertEqual((first.thinking, first.text), ("", "Hi"))
        self.assert_goes_on(
            first, self.ask(api, "", [*turns, first, ("user", "More")], effort="none", limit=1)
        )

    @for_each_api()
    def test_a_forced_call_is_taken_as_written_and_cannot_be_avoided(self, api):
        for choice in "required", "read":
            got = self.ask(api, self.calling(), tools=TOOLS, choice=choice, effort="high")
            self.assertEqual([call.values for call in got.calls], [VALUES])
        # The script ends at the first token that the grammar refuses, and the random model must go on.
        once = {"parallel_tool_calls": False}
        got = self.ask(api, self.answering("No."), tools=TOOLS, choice="now", effort="high", extra=once)
        self.assertEqual(
            ({(call.name, str(call.values)) for call in got.calls}, got.text), ({("now", "{}")}, "")
        )

    @for_each_api(Chat, streams=[False])
    def test_a_strict_tool_gets_no_wrong_argument(self, api):
        function = {"name": "pick", "parameters": schema_of(c={"enum": ["red"]}), "strict": True}
        extra = {"tools": [{"type": "function", "function": function}]}
        got = self.ask(
            api, self.thought.format("Hm.") + self.call("pick", {"c": "blue"}), effort="high", extra=extra
        )
        self.assertEqual(got.calls[0].values, {"c": "red"})

    @for_each_api()
    def test_an_answer_follows_its_schema_even_after_a_result(self, api):
        call = Call("now", "{}")
        for turns in HELLO, [*HELLO, Answer(calls=[call]), Result(call, "noon")]:
            script = self.answering('{"a": "no"}')
            got = self.ask(api, script, turns, schema=schema_of(a={"const": "yes"}), effort="high")
            self.assertEqual((got.thinking, json.loads(got.text)), ("Hm.", {"a": "yes"}))
            self.assertRegex(self.last_job()["prompt"], "Answer in JSON.*\n?.*(assistant|model|</system>)")

    @for_each_api(streams=[True])
    def test_a_budget_closes_the_thinking(self, api):
        script = self.thought.split("{}")[0] + "z" * 100
        self.server.script(script, stop=False)
        schema = schema_of(a={"const": 1})
        got = api.ask(HELLO, schema=schema, effort="high", extra={"reasoning_budget": 30})
        self.assertRegex(got.thinking, "^z{15,30}$")
        self.assertEqual(json.loads(got.text), {"a": 1})

    @for_each_api(Chat, streams=[False])
    def test_the_effort_reaches_the_template(self, api):
        for effort, word in zip(("low", "medium", "high", "max"), self.efforts, strict=False):
            self.ask(api, "", effort=effort, limit=1)
            self.assertIn(f"Reasoning: {word}", self.last_job()["prompt"])

    @for_each_api(Messages)
    def test_a_last_assistant_message_is_continued(self, api):
        got = self.ask(api, " blue.", [*HELLO, Answer("It is")], effort="high")
        self.assertEqual((got.thinking, got.text), ("", " blue."))
        self.assertTrue(self.last_job()["prompt"].endswith(self.answer.format("It is")))

        rest = " so" + self.thought.split("{}")[1] + self.answer.format("Blue.")
        got = self.ask(api, rest, [*HELLO, Answer("<think>Hm,")], effort="high")
        self.assertEqual((got.thinking, got.text), (" so", "Blue."))
        self.assertTrue(self.last_job()["prompt"].endswith(self.open_thought + "Hm,"))
        self.ask(api, "", [*HELLO, Answer("<think>Hm,")], effort="none", limit=1)
        self.assertTrue(self.last_job()["prompt"].endswith(self.open_thought + "Hm,"))

    @for_each_api(Chat, streams=[False])
    def test_a_reply_that_quotes_the_tags_of_thinking_is_shown_whole(self, api):
        said = Answer("First </think> second <|channel> third <channel|> fourth")
        self.ask(api, "", [*HELLO, said, ("user", "Go on")], limit=1)
        self.assertRegex(self.last_job()["prompt"], "First.*second.*third.*fourth")

    @for_each_api(Chat, streams=[False])
    def test_results_need_no_ids(self, api):
        for sent, answered in ("", ""), ("same", "same"), ("same", "other"):
            calls = [Call("read", '{"path": "a"}', sent), Call("now", "{}", sent)]
            results = [Result(Call("", "", answered), text) for text in ("the text", "noon")]
            self.ask(api, "", [*HELLO, Answer(calls=calls), *results], tools=TOOLS, limit=1)
            shown = self.result.format("read", "the text") + ".*" + self.result.format("now", "noon")
            self.assertRegex(self.last_job()["prompt"], "(?s)" + shown)

    @for_each_api(Chat, streams=[False])
    def test_another_model_s_history_is_shown_in_full(self, api):
        calls = [Call("read", '{"path": "first.txt"}', "a"), Call("read", '{"path": "second.txt"}', "b")]
        said = Answer("Reading both.", "Hm.", calls)
        quoted = [Answer("Write <|channel|>final<|message|>."), ("user", "Go on")]
        turns = [*HELLO, *quoted, said, Result(calls[0], "one!"), Result(calls[1], "two!")]
        got = self.ask(api, self.answering("Done"), turns, tools=TOOLS, effort="high")
        self.assertEqual(got.text, "Done")
        self.assertRegex(self.last_job()["prompt"], r"(?s)Hm\..*Reading both.*first\.txt.*second\.txt.*two!")

    @for_each_api(Chat, streams=[False])
    def test_text_from_users_and_tools_stays_text(self, api):
        def special_tokens(text: str) -> list[int]:
            call = Call("read", json.dumps({"path": text}))
            turns = [("system", text), ("user", text), Answer(calls=[call]), Result(call, text)]
            self.ask(api, "", turns, tools=TOOLS, limit=1)
            return [token for token in self.last_job()["tokens"] if token >= 496]

        self.assertEqual(special_tokens(self.tokens), special_tokens("plain"))

    def test_ollama_makes_the_round_trip(self):
        tools = [{"type": "function", "function": {"name": "read", "parameters": TOOLS["read"]}}]
        with ollama.Client(self.server.url, timeout=harness.DEADLINE, verify=False) as client:
            self.assertLessEqual({"tools", "thinking"}, set(client.show("family").capabilities))
            messages = [{"role": "user", "content": "Read it, Ollama"}]
            self.server.script(self.calling())
            said = client.chat("family", messages, tools=tools, think=True).message
            self.assertEqual((said.thinking, said.tool_calls[0].function.arguments), ("I must look.", VALUES))
            messages += [said, {"role": "tool", "tool_name": "read", "content": "the text"}]
            self.server.script(self.answering("Done"))
            chunks = list(client.chat("family", messages, tools=tools, think=True, stream=True))
            self.assertEqual("".join(chunk.message.content for chunk in chunks), "Done")
            self.assertRegex(self.last_job()["prompt"], "(?s)I must look.*the text")


class Harmony(Family, ApiTest):
    template = OUR_TEMPLATES / "harmony.jinja"
    tokens = "<|endoftext|> <|start|> <|return|> <|call|> <|end|> <|channel|> <|message|> <|constrain|>"
    open_thought = "<|channel|>analysis<|message|>"
    thought = open_thought + "{}<|end|><|start|>assistant"
    answer = "<|channel|>final<|message|>{}"
    result = r"functions\.{} to=[^>]*>[^>]*>\"?{}"
    efforts = ("low", "medium", "high", "high")

    def call(self, name: str, values: dict[str, object]) -> str:
        header = f"<|channel|>commentary to=functions.{name} <|constrain|>json"
        return f"{header}<|message|>{json.dumps(values)}<|call|>"


class Gemma(Family, ApiTest):
    template = OUR_TEMPLATES / "gemma.jinja"
    tokens = """<bos> <|turn> <turn|> <|think|> <|tool> <tool|> <|tool_response> <tool_response|>
    <|channel> <channel|> <|tool_call> <tool_call|> <|"|>"""
    open_thought = "<|channel>thought\n"
    thought = open_thought + "{}\n<channel|>"
    result = "response:{}.value:[^>]*>{}"

    @for_each_api(Chat, streams=[False])
    def test_a_schema_does_not_end_the_model_s_turn(self, api):
        call = Call("now", "{}")
        turns = [*HELLO, Answer("", "When?", [call]), Result(call, "noon")]
        self.ask(api, "", turns, tools=TOOLS, schema=schema_of(), effort="high", limit=1)
        self.assertRegex(self.last_job()["prompt"], r"(?s)When\?.*noon.*Answer in JSON.*<tool_response\|>$")

    def call(self, name: str, values: dict[str, object]) -> str:
        pairs = (
            f'{key}:<|"|>{it}<|"|>' if isinstance(it, str) else f"{key}:{it}" for key, it in values.items()
        )
        return f"<|tool_call>call:{name}{{{','.join(pairs)}}}<tool_call|><|tool_response>"


class FirstGemmaTemplate(ApiTest):
    """It takes results only as the `tool_responses` of the assistant's message."""

    @classmethod
    def start(cls) -> harness.Server:
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        (folder / "first.jinja").write_text(
            "{# tools #}{% for m in messages %}{% for call in m.tool_calls %}<|tool_call>{% endfor %}"
            "{% for it in m.tool_responses %}[{{ it.name }}: {{ it.response }}]{% endfor %}{% endfor %}"
        )
        return harness.Server("--chat-template", folder / "first.jinja")

    @for_each_api(streams=[False])
    def test_results_are_shown_with_their_tools_names(self, api):
        calls = [Call("read", "{}", "a"), Call("now", "{}", "b")]
        turns = [*HELLO, Answer(calls=calls), Result(calls[1], "noon"), Result(calls[0], "the text")]
        self.ask(api, "", turns, tools=TOOLS, limit=1)
        self.assertIn("[read: the text][now: noon]", self.last_job()["prompt"])


class Glm(Family, ApiTest):
    template = OUR_TEMPLATES / "glm.jinja"
    tokens = """<|user|> <|system|> <|endoftext|> <|assistant|> <|observation|> <arg_key> </arg_key>
    <arg_value> </arg_value> <tool_call> </tool_call> <think> </think>"""
    open_thought = "<|assistant|><think>"
    thought = "{}</think>"
    efforts = ("low", "high", "high", "max")

    def call(self, name: str, values: dict[str, object]) -> str:
        pairs = (f"<arg_key>{key}</arg_key><arg_value>{it}</arg_value>" for key, it in values.items())
        return f"<tool_call>{name}{''.join(pairs)}</tool_call><|observation|>"


PUBLISHED = Path(LLAMA_CPP) / "models/templates"
needs_llama_cpp = unittest.skipUnless(LLAMA_CPP, "STRATA_LLAMA_CPP does not name llama.cpp's source tree")


@needs_llama_cpp
class PublishedHarmony(Harmony):
    template = PUBLISHED / "openai-gpt-oss-120b.jinja"


@needs_llama_cpp
class PublishedGemma(Gemma):
    template = PUBLISHED / "google-gemma-4-31B-it.jinja"


@needs_llama_cpp
class PublishedGlm(Glm):
    template = PUBLISHED / "GLM-4.7-Flash.jinja"
    efforts = ()
