"""One Chromium for each file, and for each test a fresh profile that must leave the console clean."""

import functools
import shutil
import sys
import unittest
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "server"))
import harness

SAMPLE = harness.ROOT / "tests/data/web/conversations-1.json"

expect.set_options(timeout=1000 * harness.DEADLINE)


@functools.cache
def chromium():
    playwright = sync_playwright().start()
    unittest.addModuleCleanup(playwright.stop)
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium-headless-shell"), args=["--disable-gpu"]
    )
    unittest.addModuleCleanup(browser.close)
    # unittest closes it at the end of this file's tests, so the next file must launch its own.
    unittest.addModuleCleanup(chromium.cache_clear)
    return browser


def answer(text, thought=""):
    """What a thinking model generates after its prompt's <think>."""
    return f"{thought}\n</think>\n\n{text}"


def upload(name, data):
    return {"name": name, "mimeType": "", "buffer": data}


class PageTest(unittest.TestCase):
    """`self.server` is a harness.Server."""

    def open(self, tolerated=(), **options):
        """Chromium itself logs each request that fails. `tolerated` marks those that a test provokes."""
        options = {"viewport": {"width": 1280, "height": 860}, "reduced_motion": "reduce"} | options
        context = chromium().new_context(**options)
        context.set_default_timeout(1000 * harness.DEADLINE)
        complaints = []

        def hear(message):
            provoked = message.text.startswith("Failed to load") and any(
                word in message.text for word in tolerated
            )
            if not provoked:
                complaints.append(message.text)

        context.on("console", hear)
        context.on("weberror", lambda problem: complaints.append(str(problem.error)))
        self.requested = []
        context.on("request", lambda request: self.requested.append(request.url))
        self.addCleanup(lambda: self.assertEqual(complaints, []))
        self.addCleanup(context.close)
        self.page = context.new_page()
        self.page.goto(self.server.url)
        return self.page

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def say(self, text):
        box = self.page.get_by_label("Message", exact=True)
        box.fill(text)
        box.press("Enter")

    @property
    def reply(self):
        return self.page.get_by_role("article", name="The model").last

    def expect_reply(self, text):
        expect(self.reply).to_contain_text(text)
        expect(self.reply).to_have_attribute("aria-busy", "false")

    def last_prompt(self):
        return self.server.jobs()[-1]["prompt"]

    def screenshot(self, name):
        self.page.screenshot(path=harness.program.parents[1] / f"screenshots/{name}.png")

    def screenshots(self, name):
        """In light and in dark, and then on a phone, where nothing may stick out at the side."""
        size = self.page.viewport_size
        self.screenshot(name)
        self.page.emulate_media(color_scheme="dark")
        self.screenshot(f"{name}-dark")
        self.page.emulate_media(color_scheme="light")
        self.page.set_viewport_size({"width": 360, "height": 740})
        fits = "[document.body, bar, composer, scroller].every(e => e.scrollWidth <= e.clientWidth)"
        harness.wait_for(lambda: self.page.evaluate(fits), "the page to fit")
        self.screenshot(f"{name}-narrow")
        self.page.set_viewport_size(size)


class SharedServerTest(PageTest):
    """Its tests share a server on the tiny Flash-Next."""

    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(harness.Server("--expert-cache", 8))

    def setUp(self):
        self.addCleanup(self.server.control, resume=True, clear=True)
