"""Tools of an MCP server, which the page runs when the user allows it."""

import json
import sys
import tempfile
from pathlib import Path

from browser import PageTest, answer, expect, harness


def tool_call(name, **arguments):
    return answer(harness.written_call(name, **arguments))


class Tools(PageTest):
    def serve_tools(self, *options):
        config = Path(self.enterContext(tempfile.TemporaryDirectory())) / "mcp.json"
        sums = {"command": sys.executable, "args": [str(harness.ROOT / "tests/mcp/sdk_server.py")]}
        config.write_text(json.dumps({"mcpServers": {"sums": sums}}))
        self.server = self.enterContext(harness.Server("--mcp-config", config, *options))
        self.addCleanup(self.server.stop)

    def test_a_tool_s_picture_is_shown_and_sent_unless_it_is_damaged(self):
        self.serve_tools("--mmproj", harness.ROOT / "tests/data/vision/mmproj-qwen4exp.gguf")
        page = self.open()
        self.server.script(tool_call("sums_draw", path=str(harness.ROOT / "docs/images/chat.png")))
        self.server.script(tool_call("sums_draw"))
        self.server.script(answer("I saw one."))
        self.say("Draw twice")
        self.button("Allow once").click()
        expect(self.reply.locator(".call")).to_have_count(2)
        self.button("Allow once").click()
        self.expect_reply("I saw one.")
        self.assertRegex(
            self.last_prompt(), r"<tool_response>\n<\|vision_start\|>(<\|image_pad\|>)+<\|vision_end"
        )
        self.assertIn("<tool_response>\n[image left out: it is damaged", self.last_prompt())
        page.reload()
        expect(page.get_by_role("img", name="Picture 1 from draw")).to_be_visible()
        self.screenshot("tool-picture")

    def test_a_tool_runs_only_when_allowed_each_time(self):
        self.serve_tools()
        page = self.open()

        def calls():
            return sum(url.endswith("/mcp/call") for url in self.requested)

        self.server.script(tool_call("sums_add", a=2**60, b=23))
        self.server.script(tool_call("sums_add", a=1, b=1))
        self.server.script(answer("That is all."))
        self.say("Add these")
        expect(self.button("Allow once")).to_be_visible()
        self.assertIn("Adds two numbers.", self.last_prompt())
        self.assertEqual(calls(), 0)
        self.button("Allow once").click()
        expect(self.reply.locator(".call")).to_have_count(2)
        self.assertIn(f"<tool_response>\n{2**60 + 23}\n", self.last_prompt())
        self.screenshot("tools")
        self.button("Decline").click()
        self.expect_reply("That is all.")
        self.assertIn("<tool_response>\nThe user declined", self.last_prompt())

        self.server.script(tool_call("sums_add", a=2, b=2))
        self.say("Once more")
        expect(self.button("Allow once")).to_be_visible()
        self.button("Stop").click()
        self.expect_reply("Declined")
        self.assertEqual(calls(), 1)
        page.get_by_label("7 tools").uncheck()
        self.server.script(answer("No tools."))
        self.say("And now?")
        self.expect_reply("No tools.")
        self.assertNotIn("<tools>", self.last_prompt())


if __name__ == "__main__":
    harness.main()
