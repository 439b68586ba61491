"""One conversation, held through each API's official SDK, streamed and whole.

A conversation is a list of `("system" | "user", text)`, `Answer` and `Result`. The SDKs check every reply and
event against their own types.
"""

import json
import unittest
from dataclasses import dataclass, field

import anthropic
import harness
import openai


@dataclass
class Call:
    name: str
    arguments: str  # JSON
    id: str = field(default="call_1", compare=False)

    @property
    def values(self):
        return json.loads(self.arguments)


@dataclass
class Answer:
    text: str = ""
    thinking: str = ""
    calls: list = field(default_factory=list)
    end: str = "stop"  # or calls, or length
    prompt_tokens: int = 0
    reused: int = 0
    new_tokens: int = 0


@dataclass
class Result:
    call: Call
    text: str


def sdk_options(url):
    return {
        "base_url": url,
        "api_key": "none",
        "max_retries": 0,
        "timeout": harness.DEADLINE,
        "_strict_response_validation": True,
    }


def openai_client(server):
    http = openai.DefaultHttpxClient(trust_env=False, verify=False)
    return openai.OpenAI(**sdk_options(server.url + "/v1"), http_client=http)


def anthropic_client(server):
    http = anthropic.DefaultHttpxClient(trust_env=False, verify=False)
    return anthropic.Anthropic(**sdk_options(server.url), http_client=http)


class Dialect:
    """`tools` maps names to schemas. `choice` is "none", "required" or a tool's name."""

    def __init__(self, server, streams):
        self.streams = streams
        self.client = self.connect(server)

    def __str__(self):
        return f"{type(self).__name__}, {'streamed' if self.streams else 'whole'}"

    def body(self, turns, tools=None, choice=None, schema=None, effort=None, limit=400):
        body = {"model": "any", self.limit_field: limit}
        body[self.turns_field] = [item for turn in turns for item in self.items(turn)]
        if tools:
            body["tools"] = [self.tool(name, parameters) for name, parameters in tools.items()]
        if choice:
            body["tool_choice"] = self.choice(choice)
        return body | self.output(schema, effort)

    def ask(self, turns, extra=None, **how):
        body = self.body(turns, **how) | {"extra_body": extra}
        return self.answer(self.stream(body) if self.streams else self.create(body))


class Chat(Dialect):
    path, turns_field, limit_field = "/v1/chat/completions", "messages", "max_completion_tokens"
    connect = staticmethod(openai_client)

    def items(self, turn):
        if isinstance(turn, Result):
            return [{"role": "tool", "tool_call_id": turn.call.id, "content": turn.text}]
        if not isinstance(turn, Answer):
            return [{"role": turn[0], "content": turn[1]}]
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in turn.calls
        ]
        said = {"content": turn.text or None, "reasoning_content": turn.thinking, "tool_calls": calls}
        return [{"role": "assistant", **said}]

    def tool(self, name, parameters):
        return {"type": "function", "function": {"name": name, "parameters": parameters}}

    def choice(self, name):
        return name if name in ("none", "required") else {"type": "function", "function": {"name": name}}

    def output(self, schema, effort):
        form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        return ({"response_format": form} if schema else {}) | (
            {"reasoning_effort": effort} if effort else {}
        )

    def create(self, body):
        return self.client.chat.completions.create(**body)

    def stream(self, body):
        with self.client.chat.completions.stream(**body, stream_options={"include_usage": True}) as events:
            return events.until_done().current_completion_snapshot

    def answer(self, reply):
        (choice,) = reply.choices
        said, usage = choice.message, reply.usage
        return Answer(
            said.content or "",
            getattr(said, "reasoning_content", ""),
            [Call(call.function.name, call.function.arguments, call.id) for call in said.tool_calls or []],
            {"stop": "stop", "tool_calls": "calls", "length": "length"}[choice.finish_reason],
            usage.prompt_tokens,
            usage.prompt_tokens_details.cached_tokens,
            usage.completion_tokens,
        )


class Responses(Dialect):
    path, turns_field, limit_field = "/v1/responses", "input", "max_output_tokens"
    connect = staticmethod(openai_client)

    def items(self, turn):
        if isinstance(turn, Result):
            return [{"type": "function_call_output", "call_id": turn.call.id, "output": turn.text}]
        if not isinstance(turn, Answer):
            return [{"role": turn[0].replace("system", "developer"), "content": turn[1]}]
        thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": turn.thinking}]}
        text = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": turn.text}],
        }
        calls = [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in turn.calls
        ]
        return [thought] * bool(turn.thinking) + [text] * bool(turn.text) + calls

    def tool(self, name, parameters):
        return {"type": "function", "name": name, "parameters": parameters}

    def choice(self, name):
        return name if name in ("none", "required") else {"type": "function", "name": name}

    def output(self, schema, effort):
        form = {"format": {"type": "json_schema", "name": "answer", "schema": schema}}
        return ({"text": form} if schema else {}) | ({"reasoning": {"effort": effort}} if effort else {})

    def create(self, body):
        return self.client.responses.create(**body)

    def stream(self, body):
        """Also checks that the events add up to the last."""
        with self.client.responses.stream(**body) as stream:
            events = list(stream)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        reply = events[-1].response
        done = [event.item.id for event in events if event.type == "response.output_item.done"]
        assert done == [item.id for item in reply.output]
        for item in reply.output:
            deltas = [
                event.delta for event in events if event.type.endswith(".delta") and event.item_id == item.id
            ]
            assert "".join(deltas) == self.text_of(item)
        return reply

    @staticmethod
    def text_of(item):
        if item.type in ("function_call", "custom_tool_call"):
            return item.arguments if item.type == "function_call" else item.input
        return "".join(part.text for part in (item.summary if item.type == "reasoning" else item.content))

    def answer(self, reply):
        calls = [Call(it.name, it.arguments, it.call_id) for it in reply.output if it.type == "function_call"]
        return Answer(
            reply.output_text,
            "".join(self.text_of(item) for item in reply.output if item.type == "reasoning"),
            calls,
            {"completed": "calls" if calls else "stop", "incomplete": "length"}[reply.status],
            reply.usage.input_tokens,
            reply.usage.input_tokens_details.cached_tokens,
            reply.usage.output_tokens,
        )


class Messages(Dialect):
    path, turns_field, limit_field = "/v1/messages", "messages", "max_tokens"
    connect = staticmethod(anthropic_client)

    def body(self, turns, **how):
        first = next(at for at, turn in enumerate(turns) if turn[0] != "system")
        system = [{"type": "text", "text": text} for _, text in turns[:first]]
        return super().body(turns[first:], **how) | {"system": system}

    def items(self, turn):
        if isinstance(turn, Result):
            block = {"type": "tool_result", "tool_use_id": turn.call.id, "content": turn.text}
            return [{"role": "user", "content": [block]}]
        if not isinstance(turn, Answer):
            return [{"role": turn[0], "content": turn[1]}]
        blocks = [{"type": "thinking", "thinking": turn.thinking, "signature": "x"}] * bool(turn.thinking)
        blocks += [{"type": "text", "text": turn.text}] * bool(turn.text)
        blocks += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.values} for c in turn.calls]
        return [{"role": "assistant", "content": blocks}]

    def tool(self, name, parameters):
        return {"name": name, "input_schema": parameters}

    def choice(self, name):
        modes = {"none": {"type": "none"}, "required": {"type": "any"}}
        return modes.get(name, {"type": "tool", "name": name})

    def output(self, schema, effort):
        if effort == "none":
            return self.output(schema, None) | {"thinking": {"type": "disabled"}}
        form = {"format": {"type": "json_schema", "schema": schema}} if schema else {}
        return {"output_config": form | ({"effort": effort} if effort else {})}

    def create(self, body):
        return self.client.messages.create(**body)

    def stream(self, body):
        with self.client.messages.stream(**body) as events:
            return events.get_final_message()

    def answer(self, reply):
        blocks, usage = reply.content, reply.usage
        ends = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "calls", "max_tokens": "length"}
        assert all(block.signature for block in blocks if block.type == "thinking")
        return Answer(
            "".join(block.text for block in blocks if block.type == "text"),
            "".join(block.thinking for block in blocks if block.type == "thinking"),
            [Call(it.name, json.dumps(it.input), it.id) for it in blocks if it.type == "tool_use"],
            ends[reply.stop_reason],
            usage.input_tokens + usage.cache_read_input_tokens,
            usage.cache_read_input_tokens,
            usage.output_tokens,
        )


def schema_of(**properties):
    """Of an object that has these members and no others. A string stands for a schema of that type."""
    typed = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in properties.items()}
    return {"type": "object", "properties": typed, "required": list(typed), "additionalProperties": False}


CONTEXT = 2048
HELLO = [("user", "Hello")]


class ApiTest(unittest.TestCase):
    """Its tests share a server on the tiny Flash-Next."""

    options = ()
    # OpenAI sends `keepalive` too, but its SDK's strict mode refuses it. So only tests of waiting get any.
    keep_alive = 3600

    @classmethod
    def start(cls, *more):
        return harness.Server("--max-context", CONTEXT, "--keep-alive", cls.keep_alive, *cls.options, *more)

    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(cls.start())
        cls.apis = [
            kind(cls.server, streams) for kind in (Chat, Responses, Messages) for streams in (False, True)
        ]
        for api in cls.apis:
            cls.addClassCleanup(api.client.close)

    def setUp(self):
        self.server.control(clear=True, resume=True)

    def last_job(self):
        return self.server.jobs()[-1]

    def ask(self, api, script, turns=HELLO, **how):
        self.server.script(script)
        return api.ask(turns, **how)


def for_each_api(*kinds, streams=(False, True)):
    """Runs a test with each of the dialects of these kinds, or of all."""

    def decorate(test):
        def run(self):
            for api in self.apis:
                if isinstance(api, kinds or Dialect) and api.streams in streams:
                    with self.subTest(str(api)):
                        self.setUp()
                        test(self, api)

        return run

    return decorate
