"""The web app in a real browser, against the real server with a model whose words are scripted."""

import json
import re

from browser import SAMPLE, PageTest, SharedServerTest, answer, expect, harness, upload

MARKDOWN = """A **sieve** crosses out each prime's multiples, from `p * p` on:

```python
def primes(limit):
    crossed = {m for p in range(2, limit) for m in range(p * p, limit, p)}
    return [n for n in range(2, limit) if n not in crossed]  # "<b>" & so on
```

| Limit | Primes |
|---|--:|
| 1,000 | 168 |

3. See [the history](https://example.invalid/sieve).
"""

HOSTILE = [
    "<script>window.ran = 1</script>",
    '<img src="x" onerror="window.ran = 1">',
    "text <svg onload=window.ran=1><style>body{display:none}</style> <iframe srcdoc=x></iframe>",
    '<form id="stop"><a href="https://example.invalid/raw">raw</a></form> <!-- comment -->',
]
HOSTILE_MARKDOWN = """[one](javascript:window.ran=1) [two](data:text/html,x) [three](/v1/unload)

![secret](https://example.invalid/leak.png) [four](https://example.invalid/"onmouseover="window.ran=1)

```"><script>window.ran=1</script>
x
```

```html
</code></pre><script>window.ran = 1</script>
```
"""


class Chat(SharedServerTest):
    def test_a_reply_streams_as_markdown_and_survives_a_reload(self):
        page = self.open(permissions=["clipboard-read"])
        expect(page.locator("#state")).to_have_text("Ready")
        self.screenshot("welcome")
        self.server.script(answer(MARKDOWN, "A sieve is *simplest*."), pause_at=100)
        page.keyboard.type("Find primes")
        page.keyboard.press("Shift+Enter")
        page.keyboard.type("in <b>Python</b>\n")
        expect(self.reply.locator("strong")).to_have_text("sieve")
        self.server.wait_for_pause()
        expect(self.reply.locator("pre")).to_contain_text("def primes(limit):")
        self.server.resume()
        self.expect_reply("tokens/s")
        self.assertIn("Find primes\nin <b>Python</b>", self.last_prompt())
        expect(self.reply.locator(".hljs-keyword").first).to_have_text("def")
        self.screenshot("chat")

        page.keyboard.type("half a thought")
        page.reload()
        expect(page.get_by_label("Message", exact=True)).to_have_value("half a thought")
        expect(page.get_by_role("article", name="You")).to_have_text("Find primes in <b>Python</b>")
        expect(self.reply.get_by_role("cell", name="168")).to_have_attribute("align", "right")
        expect(self.reply.locator("ol")).to_have_attribute("start", "3")
        expect(self.reply.get_by_role("link")).to_have_attribute("href", "https://example.invalid/sieve")
        expect(self.reply.get_by_text("simplest")).to_be_hidden()
        self.reply.get_by_text("Thought for").click()
        expect(self.reply.get_by_text("simplest")).to_be_visible()
        self.button("Copy the code").click()
        self.assertEqual(page.evaluate("navigator.clipboard.readText()"), MARKDOWN.split("```")[1][7:-1])

    def test_stop_edit_and_regenerate_keep_every_version(self):
        page = self.open()
        self.server.script(answer("One, two, " + "and on " * 40), pause_at=30)
        self.say("Count")
        expect(self.reply).to_contain_text("One, two")
        page.keyboard.press("Escape")
        self.expect_reply("Stopped")
        harness.wait_for(lambda: [each["outcome"] for each in self.server.records()[:1]] == ["cancelled"])

        self.server.script(answer("Uno."))
        self.button("Edit").click()
        page.get_by_label("Edited message").fill("Cuenta")
        page.keyboard.press("Enter")
        self.expect_reply("Uno.")
        self.assertNotIn("Count", self.last_prompt())

        self.server.script(answer("Dos.", "Otra vez."))
        self.button("Regenerate").click()
        self.expect_reply("Dos.")
        self.assertNotIn("Uno.", self.last_prompt())
        self.server.script(answer("Tres."))
        self.say("Más")
        self.expect_reply("Tres.")
        self.assertRegex(self.last_prompt(), r"(?s)Cuenta.*Otra vez\..*Dos\..*Más")

        self.button("Previous version").last.click()
        self.expect_reply("Uno.")
        self.button("Previous version").first.click()
        self.expect_reply("One, two")
        self.button("Next version").click()
        self.expect_reply("Uno.")
        self.button("Next version").last.click()
        self.expect_reply("Tres.")

    def test_settings_reach_the_model_and_progress_and_failures_show(self):
        page = self.open()
        self.button("Settings").click()
        page.get_by_label("System message").fill("Be brief.")
        page.get_by_label("Temperature").fill("0.25")
        page.get_by_label("Most tokens").fill("3")
        page.get_by_label("Appearance").select_option("Dark")
        self.screenshot("settings")
        self.button("Done").click()
        page.get_by_label("Thinking").select_option("off")
        page.reload()
        expect(page.locator("html")).to_have_css("color-scheme", "dark")

        self.server.script(
            "Never seen", pause_in_prompt=1, fail_at=0, failure="the card fell out; put it back"
        )
        self.say("Sum up: " + "many words, " * 100)
        expect(self.reply).to_contain_text(re.compile(r"Reading [\d,]+ of [\d,]+ tokens"))
        self.screenshot("reading")
        self.server.wait_for_pause()
        self.server.resume()
        self.expect_reply("The card fell out; put it back.")
        self.server.script("A reply of far more than three tokens.")
        self.button("Try again").click()
        self.expect_reply("Cut off at the token limit")
        self.assertEqual(self.server.jobs()[-1]["temperature"], 0.25)
        self.assertRegex(self.last_prompt(), r"(?s)^<\|im_start\|>system\nBe brief\..*</think>\n\n$")

    def test_what_the_model_generates_is_never_html(self):
        page = self.open()
        self.server.script(answer("\n\n".join([*HOSTILE, HOSTILE_MARKDOWN]), HOSTILE[1]))
        self.say(HOSTILE[1])
        self.expect_reply("tokens/s")
        self.reply.get_by_text("Thought for").click()
        expect(self.reply.locator(".thinking")).to_contain_text(HOSTILE[1])
        expect(self.reply.locator(".hljs-name").last).to_have_text("script")
        for text in (*HOSTILE, "one two three", "</code></pre><script>window.ran = 1</script>"):
            expect(self.reply).to_contain_text(text)
        expect(
            page.locator(":is(#transcript, #history) :is(script, img, style, iframe, form, [onmouseover])")
        ).to_have_count(0)
        for link in self.reply.locator("a").all():
            self.assertRegex(link.get_attribute("href"), r"^https://example\.invalid/")
        self.assertIsNone(page.evaluate("window.ran"))
        self.assertEqual([url for url in self.requested if not url.startswith(self.server.url)], [])
        policy = self.server.get("/").headers["Content-Security-Policy"]
        self.assertRegex(policy, r"^default-src 'none'; script-src 'self';")

    def test_conversations_are_renamed_and_searched(self):
        page = self.open()
        page.set_input_files("#import-file", SAMPLE)
        self.server.script(answer("Take tram 28 (the yellow one) up to the castle."))
        self.say("Lisbon")
        self.expect_reply("castle")
        for old, typed, key in (("Lisbon", "Never", "Escape"), ("Lisbon", "<i>Holiday", "Enter")):
            page.get_by_role("link", name=old).hover()
            self.button(f"Rename “{old}”").click()
            page.keyboard.type(typed)
            self.screenshot("renaming")
            page.keyboard.press(key)
        expect(page.get_by_role("link", name="<i>Holiday")).to_be_focused()
        page.get_by_role("link", name="What is 2 + 3?").hover()
        self.button("Rename “What is 2 + 3?”").click()
        page.keyboard.type("Sums")
        self.server.script(answer("Take tram 28 (the yellow one) again."))
        self.button("Edit").click()
        page.get_by_label("Edited message").fill("Porto")
        page.keyboard.press("Enter")
        self.expect_reply("again")
        page.reload()
        links = page.locator("#history a")
        expect(links).to_have_count(2)
        self.assertCountEqual(links.all_text_contents(), ["<i>Holiday", "Sums"])

        search = page.get_by_label("Search conversations")
        for query, title in (("sums", "Sums"), ("holiday (THE", "<i>Holiday"), ("four", "Sums")):
            search.fill(query)
            expect(links).to_have_text([re.compile(f"^{title}")])
        expect(links.locator("mark")).to_have_text("four")
        search.fill("castle five")
        expect(page.get_by_text("No conversation matches.")).to_be_visible()
        search.fill("castle")
        expect(links).to_have_count(1)
        links.hover()
        self.screenshots("search")
        search.fill("")
        expect(links).to_have_count(2)

    def test_a_reply_is_continued_in_its_thinking_and_in_its_text(self):
        page = self.open()
        self.server.script(answer("Never", "Let me " + "see " * 40), pause_at=5)
        self.say("Count")
        self.server.wait_for_pause()
        self.reply.get_by_text("Thinking…").click()
        expect(self.reply).to_contain_text("Let")
        self.button("Stop").click()
        self.server.wait_for_queue(0, 0)

        self.server.script(answer("One, two,", " and on") + " three," * 40, pause_at=30)
        self.button("Continue").click()
        expect(self.reply).to_contain_text("One, two,")
        self.assertRegex(self.last_prompt(), r"assistant\n<think>\nLet[^<]*$")
        self.button("Stop").click()
        self.server.wait_for_queue(0, 0)
        self.screenshots("continue")
        page.reload()
        begun = self.reply.locator(".step > .prose").text_content()

        self.server.script(" and the end.")
        self.button("Continue").click()
        self.expect_reply(f"{begun} and the end.")
        self.assertTrue(self.last_prompt().rstrip().endswith(f" and on\n</think>\n\n{begun}"))
        expect(page.get_by_role("article")).to_have_count(2)
        expect(self.button("Continue")).to_be_hidden()

    def test_an_edited_reply_is_a_version_that_the_model_sees_and_can_continue(self):
        page = self.open()
        page.set_input_files("#import-file", SAMPLE)
        page.get_by_role("link", name="What is 2 + 3?").click()
        self.server.script(answer("Quite sure."))
        self.expect_reply("It is five.")
        self.say("Sure?")
        self.expect_reply("Quite sure.")
        self.button("Edit the reply").first.click()
        expect(page.get_by_label("Edited message")).to_have_value("It is **five**.")
        page.get_by_label("Edited message").fill("It is **six**.")
        self.screenshots("editing")
        self.button("Save").click()
        expect(page.get_by_role("article", name="The model").first).to_contain_text("It is six.")
        expect(self.button("Continue")).to_be_hidden()

        self.button("Edit the reply").last.click()
        page.get_by_label("Edited message").fill("No, because")
        page.keyboard.press("Enter")
        self.expect_reply("Edited")
        self.server.script(" I guessed.")
        self.button("Continue").click()
        self.expect_reply("No, because I guessed.")
        self.assertRegex(self.last_prompt(), r"(?s)<tool_response>\n5.*It is \*\*six.*Sure\?.*No, because$")
        self.button("Previous version").nth(1).click()
        self.expect_reply("Quite sure.")
        expect(page.get_by_role("article", name="The model").first).to_contain_text("It is five.")

    def test_the_context_meter_shows_the_server_s_count(self):
        page = self.open()
        meter = page.locator("#context")
        limit = self.server.get("/props").json["default_generation_settings"]["n_ctx"]
        for text in ("One", "Two"):
            self.server.script(answer(f"{text} it is."))
            self.say(text)
            self.expect_reply(f"{text} it is.")
        record = self.server.records()[0]
        used = record["prompt_tokens"] + record["new_tokens"]
        page.reload()
        expect(meter).to_have_text(f"{used:,} / {limit:,}")
        page.get_by_label("Message", exact=True).fill("four" * 100)
        expect(meter).to_have_text(f"≈ {used + 100:,} / {limit:,}")
        meter.click()
        expect(page.locator("#toast")).to_contain_text(f"Context: about {used + 100:,} of {limit:,} tokens")

    def test_the_picker_chooses_among_the_listed_models(self):
        page = self.open()
        picker = page.get_by_label("Model", exact=True)
        own = self.server.get("/v1/models").json["data"][0]
        expect(page.locator("#model")).to_have_text(own["id"])
        expect(picker).to_be_hidden()

        name = "<b>Qwen3-Coder-30B-A3B-Instruct-Q4_K_M"
        other = own | {"id": name, "max_model_len": 1000, "status": {"value": "unloaded"}}
        listed = [own, other, own | {"id": "embedder", "use": "embedding"}]
        page.route("**/v1/models", lambda route: route.fulfill(json={"data": listed}))
        expect(picker).to_have_value(own["id"])
        expect(picker.locator("option")).to_have_text([own["id"], name])
        picker.select_option(name)
        expect(page.locator("#state")).to_have_text("Asleep")
        page.reload()
        expect(picker).to_have_value(name)
        self.server.script(answer("Hello."))
        with page.expect_request("**/v1/chat/completions") as sent:
            self.say("Hi")
        self.assertEqual(sent.value.post_data_json["model"], name)
        self.expect_reply(name)
        expect(page.locator("#context")).to_contain_text("/ 1,000")

        other["status"] = {"value": "loaded"}
        expect(self.button("Unload")).to_be_visible()
        self.screenshots("models")
        page.route("**/v1/unload", lambda route: route.fulfill(json={}))
        with page.expect_request("**/v1/unload") as sent:
            self.button("Unload").click()
        self.assertEqual(sent.value.post_data_json, {"model": name})
        listed.remove(other)
        expect(page.locator("#model")).to_have_text(own["id"])

    def test_conversations_are_imported_shared_with_other_tabs_deleted_and_exported(self):
        page = self.open()
        other = page.context.new_page()
        other.goto(self.server.url)
        for text, words in (('{"conversations": [{"version": 2}]}', "newer Strata"), ("[", "is not one of")):
            page.set_input_files("#import-file", upload("x.json", text.encode()))
            expect(page.locator("#toast")).to_contain_text(words)
        page.set_input_files("#import-file", SAMPLE)
        expect(other.get_by_role("link", name="What is 2 + 3?")).to_be_visible()
        other.close()

        page.get_by_role("link", name="What is 2 + 3?").click()
        self.expect_reply("It is five.")
        expect(self.reply).to_contain_text("40 tokens · 80.0 tokens/s")
        self.button("Delete “What is 2 + 3?”").click()
        expect(page.get_by_text("No conversations yet.")).to_be_visible()
        expect(page.locator("#welcome")).to_be_visible()
        self.button("Undo").click()
        expect(page.get_by_role("link", name="What is 2 + 3?")).to_be_visible()
        self.button("Settings").click()
        with page.expect_download() as download:
            self.button("Export").click()
        self.assertEqual(json.loads(download.value.path().read_bytes()), json.loads(SAMPLE.read_bytes()))

    def test_deleting_a_conversation_deletes_the_server_s_copy(self):
        page = self.open()
        self.server.script(answer("Noted."))
        with page.expect_request("**/v1/chat/completions") as sent:
            self.say("A secret")
        self.expect_reply("Noted.")
        self.assertIs(sent.value.post_data_json["store"], False)
        page.get_by_role("link", name="A secret").hover()
        with page.expect_response("**/v1/conversations/*"):
            self.button("Delete “A secret”").click()
        again = sent.value.post_data_json | {"stream": False, "max_tokens": 1}
        self.assertEqual(self.server.post(harness.CHAT, again).status, 200)
        record = self.server.records()[0]
        self.assertLess(record["shared_tokens"], record["prompt_tokens"] - 10)

    def test_the_monitor_follows_a_reply_on_a_desktop_and_a_phone(self):
        page = self.open(has_touch=True, color_scheme="dark")
        self.server.script(answer(MARKDOWN), pause_at=60)
        self.button("Write a Python function that finds primes").tap()
        page.get_by_role("link", name="Monitor").tap()
        row = page.locator("#request-rows tr").first
        expect(row).to_contain_text("Writing")
        expect(page.locator("#queue")).to_contain_text("1 running · 0 waiting")
        self.server.wait_for_pause()
        self.server.resume()
        expect(row).to_contain_text("Done")
        record = self.server.records()[0]
        expect(row.locator("td").nth(3)).to_have_text(f"{record['prompt_tokens']:,}")
        expect(row.locator("td").nth(5)).to_have_text(f"{record['new_tokens']:,}")

        experts = self.server.get("/v1/telemetry").json["engines"][0]["experts"]
        expect(
            page.get_by_text(f"{experts['layers']} layers down, {experts['per_layer']} experts across")
        ).to_be_visible()
        expect(page.get_by_text("What served the experts")).to_be_visible()
        # A tiny model's trickle over PCIe is not stretched to fill its tile.
        expect(page.locator(".tile", has_text="PCIe").locator("canvas")).to_have_attribute(
            "title", "From 0 to 4.0 GB/s"
        )
        self.screenshot("monitor")
        first_layer = self.server.get("/v1/telemetry?experts=1").json["engines"][0]["expert_map"][0]
        page.get_by_label("Group by tier").check()
        page.locator(".expert-map").hover(position={"x": 2, "y": 2})
        expect(page.get_by_text(f"Layer 0: {first_layer.count('c')} in VRAM")).to_be_visible()

        page.set_viewport_size({"width": 360, "height": 740})
        fits = "[document.body, ...document.querySelectorAll('main')].every(e => e.scrollWidth <= innerWidth)"
        harness.wait_for(lambda: page.evaluate(fits), "the monitor to fit")
        self.screenshot("monitor-narrow")
        self.button("Conversations").tap()
        page.get_by_role("link", name="Write a Python function").tap()
        self.expect_reply("See the history")
        expect(page.locator("#sidebar")).to_be_hidden()
        self.assertTrue(page.evaluate(fits + " && scroller.scrollWidth <= innerWidth"))
        self.screenshot("chat-narrow")

    def test_files_are_typed_and_revalidated(self):
        self.assertEqual(self.server.get("/favicon.ico").headers["Content-Type"], "image/svg+xml")
        font = self.server.get("/web/lib/fonts/KaTeX_Main-Regular.woff2")
        self.assertEqual((font.headers["Content-Type"], font.body[:4]), ("font/woff2", b"wOF2"))
        tag = self.server.get("/web/main.js").headers["ETag"]
        self.assertEqual(self.server.get("/web/main.js", {"If-None-Match": tag}).status, 304)
        self.assertEqual(self.server.get("/web/chat.js", {"If-None-Match": tag}).status, 200)
        for path in ("/web/absent.js", "/web/../web.cpp", "/web/"):
            self.assertEqual(self.server.get(path).status, 404)


class OwnServer(PageTest):
    def test_a_wrong_key_is_asked_for_again_and_a_lost_server_is_reported(self):
        self.server = self.enterContext(harness.Server("--api-key", "right", key="right"))
        page = self.open(tolerated=["401", "net::ERR_"])
        self.button("Cancel").click()
        expect(page.locator("#state")).to_have_text("Locked")
        self.button("Enter the key").click()
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert")).to_have_text("The server did not accept that key.")
        self.screenshot("key")
        page.keyboard.type(" right \n")
        expect(page.locator("#state")).to_have_text("Ready")
        page.reload()
        expect(page.locator("#state")).to_have_text("Ready")

        self.server.script(answer("Half of " + "it " * 60), pause_at=30)
        self.say("Hello")
        expect(self.reply).to_contain_text("Half of")
        self.server.process.kill()
        self.expect_reply("The connection broke")
        expect(self.reply).to_contain_text("Half of")
        expect(page.locator("#state")).to_have_text("Offline")
        self.screenshot("offline")

    def test_unload_frees_an_idle_model_and_the_next_message_loads_it(self):
        self.server = self.enterContext(harness.Server())
        page = self.open()
        self.button("Unload").click()
        expect(page.locator("#state")).to_have_text("Asleep")
        expect(self.button("Unload")).to_be_hidden()
        self.assertEqual(self.server.get("/v1/telemetry").json["state"], "unloaded")
        self.server.script(answer("Awake " + "again " * 20), pause_at=20)
        self.say("Hello")
        expect(page.locator("#state")).to_have_text("Working")
        expect(self.button("Unload")).to_be_hidden()
        self.server.wait_for_pause()
        self.server.resume()
        self.expect_reply("Awake again")
        expect(self.button("Unload")).to_be_visible()


if __name__ == "__main__":
    harness.main()
