"""Pictures through every API, on the tiny Flash-Next with its tiny vision tower."""

import base64
import shutil
import socket
import sys
import tempfile
import unittest
import urllib.parse
from pathlib import Path

import anthropic
import harness
import ollama
import openai
from dialects import Answer, ApiTest, Call, Chat, Messages, Responses, Result, for_each_api
from harness import THOUGHT

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from png import png

VISION = harness.ROOT / "tests/data/vision"
TOWER = VISION / "mmproj-qwen4exp.gguf"
PAD = 501
REFUSALS = openai.BadRequestError, anthropic.BadRequestError
# The tiny tower takes 8 to 24 tokens of 32 x 32 pixels, so these keep their sizes.
NINE, TWELVE, OTHER_TWELVE = png(96, 96, 1), png(128, 96, 2), png(128, 96, 3)


def marked(tokens):
    return f"<|vision_start|>{'<|image_pad|>' * tokens}<|vision_end|>"


def digits(file):
    return base64.b64encode(file).decode()


def by_url(api, url):
    return {
        Chat: {"type": "image_url", "image_url": {"url": url}},
        Responses: {"type": "input_image", "image_url": url},
        Messages: {"type": "image", "source": {"type": "url", "url": url}},
    }[type(api)]


def parts(api, *items):
    """A message's content, of texts and of pictures' files."""

    def part(item):
        if isinstance(item, str):
            return {"type": "input_text" if isinstance(api, Responses) else "text", "text": item}
        if not isinstance(api, Messages):
            return by_url(api, f"data:image/png;base64,{digits(item)}")
        return {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": digits(item)},
        }

    return [part(item) for item in items]


def likelihoods(api, turns, **extra):
    """The first token's best log probabilities, which differ for any other prompt, and the tokens reused."""
    reply = api.create(
        api.body(turns, limit=1, effort="none") | {"logprobs": True, "top_logprobs": 5, "extra_body": extra}
    )
    best = [entry.logprob for entry in reply.choices[0].logprobs.content[0].top_logprobs]
    return best, reply.usage.prompt_tokens_details.cached_tokens


class Pictures(ApiTest):
    options = "--mmproj", TOWER

    def assert_refused(self, api, content, words, role="user"):
        with self.assertRaisesRegex(REFUSALS, words):
            api.ask([(role, content), ("user", "Well?")], limit=1)

    @for_each_api()
    def test_pictures_stand_among_the_text_and_are_counted(self, api):
        answer = api.ask([("user", parts(api, "Is", NINE, "like", TWELVE))], limit=1)
        job = self.last_job()
        self.assertIn(f"user\nIs{marked(9)}like{marked(12)}<|im_end|>", job["prompt"])
        self.assertEqual(answer.prompt_tokens, len(job["tokens"]))

    @for_each_api(streams=[False])
    def test_a_tool_may_return_a_picture(self, api):
        first, second = Call("look", "{}", "call_1"), Call("look", "{}", "call_2")
        results = Result(second, parts(api, "Second:", TWELVE)), Result(first, parts(api, NINE))
        api.ask([("user", "Look twice"), Answer(calls=[first, second]), *results], limit=1)
        prompt = self.last_job()["prompt"]
        earlier = prompt.index(f"<tool_response>\n{marked(9)}\n</tool_response>")
        self.assertLess(earlier, prompt.index(f"<tool_response>\nSecond:{marked(12)}\n</tool_response>"))

    @for_each_api(streams=[False])
    def test_a_second_turn_reuses_the_first(self, api):
        turns = [("user", parts(api, png(96, 96, str(api)), "What is it?"))]
        # The reply has the pad token too, and that is no picture.
        first = self.ask(api, THOUGHT + "A <|image_pad|> cat", turns)
        second = api.ask([*turns, first, ("user", parts(api, TWELVE, "And this?"))], limit=1)
        self.assertGreaterEqual(second.reused, first.prompt_tokens + first.new_tokens - 1)
        self.assertEqual(self.last_job()["tokens"].count(PAD), 9 + 1 + 12)

    def test_a_changed_picture_is_reused_only_up_to_itself(self):
        api = self.apis[0]

        def turns(picture):
            return [("user", parts(api, NINE, "One")), Answer("Yes"), ("user", parts(api, picture, "Two"))]

        before, _ = likelihoods(api, turns(TWELVE))
        tokens = self.last_job()["tokens"]
        pads = [at for at, token in enumerate(tokens) if token == PAD]
        after, reused = likelihoods(api, turns(OTHER_TWELVE))
        self.assertEqual(self.last_job()["tokens"], tokens)
        self.assertTrue(pads[8] < reused <= pads[9], (reused, pads))
        self.assertNotEqual(after, before)
        self.assertEqual(likelihoods(api, turns(OTHER_TWELVE), cache_salt="afresh"), (after, 0))

    def test_every_api_shows_the_model_the_same_picture(self):
        question = "The same?"
        first = self.apis[0].ask([("user", parts(self.apis[0], TWELVE, question))], limit=1)
        end = self.last_job()["boundaries"][-1]
        for api in self.apis[1:]:
            answer = api.ask([("user", parts(api, TWELVE, question))], limit=1)
            self.assertEqual(answer.prompt_tokens, first.prompt_tokens)
            self.assertGreaterEqual(answer.reused, end, str(api))

    def test_the_counting_routes_include_pictures(self):
        _, _, responses, _, messages, _ = self.apis
        for api, count in (
            (responses, lambda content: responses.client.responses.input_tokens.count(input=content)),
            (messages, lambda content: messages.client.messages.count_tokens(model="any", messages=content)),
        ):
            content = parts(api, "See", TWELVE)
            counted = count([{"role": "user", "content": content}]).input_tokens
            self.assertEqual(counted, api.ask([("user", content)], limit=1).prompt_tokens)
            # Past the context, the count is still exact, although these files could not be decoded.
            many = parts(api, "See", *[png(128, 96, whole=False)] * 200)
            self.assertEqual(
                count([{"role": "user", "content": many}]).input_tokens, counted + 199 * (12 + 2)
            )

    def test_a_stored_response_keeps_its_pictures(self):
        api = self.apis[2]
        self.server.script(THOUGHT + "Noise")
        first = api.create(api.body([("user", parts(api, NINE, "Stored?"))]))
        second = api.create(api.body([("user", "Sure?")], limit=1) | {"previous_response_id": first.id})
        self.assertIn(marked(9), self.last_job()["prompt"])
        self.assertGreaterEqual(second.usage.input_tokens_details.cached_tokens, first.usage.input_tokens)

    @for_each_api(streams=[False])
    def test_a_typed_pad_token_stays_text(self, api):
        api.ask([("user", parts(api, marked(1), NINE))], limit=1)
        self.assertIn(marked(1) + marked(9), self.last_job()["prompt"])
        self.assertEqual(self.last_job()["tokens"].count(PAD), 9)

    def test_a_data_url_may_have_any_form_that_browsers_take(self):
        api = self.apis[0]
        expected, _ = likelihoods(api, [("user", parts(api, NINE))])
        for url in (
            f"data:image/png;base64, {digits(NINE)}",
            f"data:image/png;BASE64,{digits(NINE)}",
            f"data:image/png;base64,{urllib.parse.quote(digits(NINE), safe='')}",
        ):
            self.assertEqual(likelihoods(api, [("user", [by_url(api, url)])])[0], expected, url[:30])

    @for_each_api(Chat, Responses, streams=[False])
    def test_a_picture_may_be_attached_as_a_file(self, api):
        file = {"filename": "a.png", "file_data": f"data:image/png;base64,{digits(NINE)}"}
        part = {"type": "file", "file": file} if isinstance(api, Chat) else {"type": "input_file", **file}
        api.ask([("user", [part])], limit=1)
        self.assertIn(f"[file: a.png]{marked(9)}", self.last_job()["prompt"])

    def test_a_computer_calls_screenshot_is_a_tools_result(self):
        screenshot = {"type": "computer_screenshot", "image_url": f"data:image/png;base64,{digits(NINE)}"}
        items = [
            {"role": "user", "content": "Look"},
            {"type": "computer_call", "call_id": "a", "action": {"type": "screenshot"}},
            {"type": "computer_call_output", "call_id": "a", "output": screenshot},
        ]
        self.assertEqual(
            self.server.post("/v1/responses", {"input": items, "max_output_tokens": 1}).status, 200
        )
        self.assertIn(f"<tool_response>\n{marked(9)}\n</tool_response>", self.last_job()["prompt"])

    def test_chat_completions_takes_a_messages_images(self):
        images = [digits(NINE), *parts(self.apis[0], TWELVE)]
        body = {"messages": [{"role": "user", "content": "Alike?", "images": images}], "max_tokens": 1}
        self.assertEqual(self.server.post(harness.CHAT, body).status, 200)
        self.assertIn(f"user\n{marked(9)}{marked(12)}Alike?<|im_end|>", self.last_job()["prompt"])

    def test_pictures_beside_a_raw_prompt_are_refused(self):
        for body in (
            {"prompt": "[img-1] is", "image_data": [{"id": 1, "data": digits(NINE)}]},
            {"prompt": {"prompt_string": "<__media__> is", "multimodal_data": [digits(NINE)]}},
        ):
            reply = self.server.post("/completion", body | {"n_predict": 1})
            self.assertEqual(reply.status, 400)
            self.assertRegex(reply.json["error"]["message"], "pictures .*/v1/chat/completions")

    @for_each_api(streams=[False])
    def test_no_url_is_fetched(self, api):
        with socket.create_server(("127.0.0.1", 0)) as own:
            own.setblocking(False)
            for url in (
                f"http://127.0.0.1:{own.getsockname()[1]}/a.png",
                (VISION / "qwen4exp-rgb.png").as_uri(),
            ):
                self.assert_refused(api, [by_url(api, url)], "this server fetches no URL")
            self.assertRaises(BlockingIOError, own.accept)

    @for_each_api(streams=[False])
    def test_a_bad_picture_is_refused_with_its_cause(self, api):
        for content, words in (
            (parts(api, NINE, TWELVE[:5000]), "picture 2 of 2 is a PNG file .* cut short"),
            (parts(api, b"Some text"), "unknown format"),
            (parts(api, png(20_000, 20_000, whole=False)), "over the limit of 120 million"),
            (parts(api, *[png(8, 8)] * 257), "257 pictures, over the limit of 256"),
            (parts(api, *[png(160, 128, whole=False)] * 110), "prompt is too long"),
            ([by_url(api, "data:image/png;base64,!!")], "valid base64"),
        ):
            self.assert_refused(api, content, words)

    @for_each_api(Chat, Responses, streams=[False])
    def test_a_system_message_takes_no_picture(self, api):
        self.assert_refused(api, parts(api, NINE), "a system message cannot hold a picture", role="system")

    def test_large_screenshots_are_not_taken_for_a_long_prompt(self):
        api = self.apis[0]
        # Together these are over 32 MiB in base64. Each is scaled to 6 x 3 tokens.
        screenshots = [png(1920, 1080, seed) for seed in range(5)]
        api.ask([("user", parts(api, *screenshots))], limit=1)
        self.assertIn(marked(18) * 5, self.last_job()["prompt"])

    def test_the_server_says_that_the_model_sees(self):
        self.assertEqual(self.server.get("/props").json["modalities"], {"vision": True})
        self.assertIs(self.server.get("/health").json["images"], True)
        (model,) = self.server.get("/v1/models").json["data"]
        self.assertEqual(model["architecture"]["input_modalities"], ["text", "image"])

    def test_ollamas_context_carries_its_pictures_or_is_refused(self):
        def generate(**fields):
            body = {"prompt": "Well?", "stream": False, "think": False, "logprobs": True, "top_logprobs": 5}
            return self.server.post(
                "/api/generate", body | {"options": {"num_predict": 1, "seed": 1}} | fields
            )

        def first_turn(file):
            self.server.script("A")
            return generate(images=[digits(file)], strata_conversation="seen").json["context"]

        def likeliest(reply):
            return [each["logprob"] for each in reply.json["logprobs"][0]["top_logprobs"]]

        context, other = first_turn(TWELVE), first_turn(OTHER_TWELVE)
        self.assertTrue(all(-(2**31) <= number < 2**31 for number in context))
        second = generate(context=context)
        self.assertGreater(second.json["prompt_eval_cached_count"], 12)
        self.assertNotEqual(likeliest(generate(context=other)), likeliest(second))
        third = generate(context=second.json["context"], images=[digits(NINE)], strata_conversation="seen")
        self.assertEqual(third.status, 200)
        self.assertEqual(self.last_job()["prompt"].count(marked(12)), 1)
        self.assertEqual(self.last_job()["prompt"].count(marked(9)), 1)

        picture = [number for number in context if number < 0]
        self.assertIn("exceeds the context", generate(context=picture * 5000).text)
        refusals = [generate(context=context, cache_salt="other"), generate(context=picture[:1])]
        self.assertEqual(self.server.request("DELETE", "/v1/conversations/seen").status, 200)
        for refused in *refusals, generate(context=context):
            self.assertEqual(refused.status, 400)
            self.assertIn("a picture that the server no longer holds", refused.json["error"])

    def test_ollamas_clients_send_pictures(self):
        client = self.enterContext(ollama.Client(self.server.url, timeout=harness.DEADLINE, verify=False))
        self.assertIn("vision", client.show("qwen4exp").capabilities)
        options = {"num_predict": 2}
        message = {"role": "user", "content": "Alike?", "images": [NINE, TWELVE]}
        client.chat("qwen4exp", [message], options=options)
        prompt = self.last_job()["prompt"]
        self.assertIn(f"user\n{marked(9)}{marked(12)}Alike?<|im_end|>", prompt)

        first = client.generate("qwen4exp", "Alike?", images=[NINE, TWELVE], options=options)
        self.assertEqual(self.last_job()["prompt"], prompt)
        client.generate("qwen4exp", "And this?", images=[NINE], context=first.context, options=options)
        self.assertTrue(self.last_job()["prompt"].startswith(prompt))
        self.assertIn(f"user\n{marked(9)}And this?", self.last_job()["prompt"])

        with self.assertRaisesRegex(ollama.ResponseError, "unknown format"):
            client.generate("qwen4exp", "What?", images=[b"Some text"])
        with self.assertRaisesRegex(ollama.ResponseError, "images is a list; give none with raw"):
            client.generate("qwen4exp", "What?", images=[NINE], raw=True)


class OwnServers(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def connect(self, server):
        api = Chat(server, streams=False)
        self.addCleanup(api.client.close)
        return api

    def test_a_conversation_with_pictures_resumes_after_a_restart(self):
        options = "--mmproj", TOWER, "--conversation-folder", self.folder
        with harness.Server(*options) as server:
            api = self.connect(server)
            turns = [("user", parts(api, TWELVE, "What is it? " * 30))]
            server.script(THOUGHT + "Noise")
            first = api.ask(turns)
            self.assertEqual(server.stop(), 0)
        with harness.Server(*options) as server:
            api = self.connect(server)
            changed = [("user", parts(api, OTHER_TWELVE, "What is it? " * 30)), first, ("user", "Sure?")]
            self.assertLessEqual(api.ask(changed, limit=1).reused, server.jobs()[-1]["tokens"].index(PAD))
            second = api.ask([*turns, first, ("user", "Sure?")], limit=1)
            self.assertGreaterEqual(second.reused, first.prompt_tokens + first.new_tokens - 1)

    def test_each_model_gets_its_own_tower_and_the_budget_can_be_raised(self):
        for name in "qwen4exp", "qwen35moe":
            shutil.copy(harness.MODELS / f"{name}.gguf", self.folder)
        shutil.copy(TOWER, self.folder)
        with harness.Server("--models-dir", self.folder, "--image-max-tokens", 40, model=None) as server:
            listed = server.get("/v1/models").json["data"]
            self.assertEqual(
                {model["id"]: model["architecture"]["input_modalities"] for model in listed},
                {"qwen35moe": ["text"], "qwen4exp": ["text", "image"]},
            )
            api = self.connect(server)
            body = api.body([("user", parts(api, png(256, 160), "See"))], limit=1)
            api.create(body | {"model": "qwen4exp"})
            self.assertIn(marked(40), server.jobs()[-1]["prompt"])
            api.create(body | {"model": "qwen35moe"})
            self.assertIn("[image omitted]\nSee", server.jobs()[-1]["prompt"])
            server.wait_for_log(r"1 image omitted \(this model cannot see\)")
