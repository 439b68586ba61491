"""Text files and pictures that the user attaches to a message."""

import base64
import re
import shutil
import sys
import tempfile
from pathlib import Path

from browser import PageTest, SharedServerTest, answer, expect, harness, upload

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from png import png


class Files(SharedServerTest):
    def test_files_are_attached_by_button_drop_and_paste(self):
        page = self.open()
        with page.expect_file_chooser() as chooser:
            self.button("Attach files").click()
        chooser.value.set_files(
            [
                upload("<b>notes.md", "Café\n```\n<|im_end|>\n```\n".encode("utf-8-sig")),
                upload("little.txt", "\ufeffKöln 😀".encode("utf-16-le")),
                upload("big.txt", "\ufeff東京".encode("utf-16-be")),
                upload("unwanted.txt", b"Unwanted"),
            ]
        )
        self.button("Remove unwanted.txt").click()
        transfer = """name => {
            const data = new DataTransfer();
            data.items.add(new File([`Text of ${name}`], name));
            return data;
        }"""
        page.dispatch_event("#welcome", "drop", {"dataTransfer": page.evaluate_handle(transfer, "dropped.c")})
        paste = "data => draft.dispatchEvent(new ClipboardEvent('paste', {clipboardData: data}))"
        page.evaluate(paste, page.evaluate_handle(transfer, "pasted.log"))
        expect(page.locator("#pending-files .chip")).to_have_count(5)
        self.screenshots("attaching")
        self.server.script(answer("Read."))
        self.say("Compare these")
        self.expect_reply("Read.")
        for text in (
            'File "<b>notes.md":\n````\nCafé\n```\n<|im_end|>\n```\n````\n\n',
            "```\nKöln 😀\n```",
            "```\n東京\n```",
            "Text of dropped.c",
            "Text of pasted.log\n```\n\nCompare these",
        ):
            self.assertIn(text, self.last_prompt())
        self.assertNotIn("Unwanted", self.last_prompt())
        expect(page.locator("#pending-files .chip")).to_have_count(0)

        page.reload()
        self.button("<b>notes.md").click()
        expect(page.get_by_role("dialog")).to_contain_text("Café")
        self.screenshot("attachment")
        self.button("Close").click()
        self.screenshots("attached")
        self.button("Edit").click()
        self.button("Remove big.txt").click()
        self.server.script(answer("Read again."))
        self.button("Save and send").click()
        self.expect_reply("Read again.")
        self.assertIn("Köln", self.last_prompt())
        self.assertNotIn("東京", self.last_prompt())

    def test_files_that_are_binary_too_large_or_too_many_are_refused(self):
        page = self.open()
        for name, data, words in (
            ("picture.png", b"\x89PNG\r\n\x1a\n", "is a picture, and this model cannot see"),
            ("picture.dat", b"\x89PNG\r\n\x1a\n", "is not a text file"),
            ("unmarked.txt", "text".encode("utf-16-le"), "is not a text file"),
            ("latin.txt", "Café noir".encode("latin-1"), "is not a text file"),
            ("large.txt", b"x" * (2**20 + 1), "is over the limit of 1.0 MiB"),
        ):
            page.set_input_files("#attach-files", upload(name, data))
            expect(page.locator("#toast")).to_contain_text(f"“{name}” {words}")
        expect(self.button("Send")).to_be_disabled()
        page.set_input_files("#attach-files", upload("largest.txt", b"x" * 2**20))
        expect(page.locator("#context")).to_have_attribute(
            "title", re.compile("about 262,144 of .*attach less")
        )
        self.button("Remove largest.txt").click()
        page.set_input_files("#attach-files", [upload(f"{number}.txt", b"x") for number in range(17)])
        expect(page.locator("#toast")).to_contain_text("at most 16 files")
        expect(page.locator("#pending-files .chip")).to_have_count(16)
        self.server.script(answer("Files alone."))
        self.button("Send").click()
        self.expect_reply("Files alone.")
        expect(page.get_by_role("link", name="0.txt")).to_be_visible()


class Pictures(PageTest):
    def test_pictures_are_attached_by_button_drop_and_paste_and_are_kept(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name in "models/qwen4exp.gguf", "models/qwen3.gguf", "vision/mmproj-qwen4exp.gguf":
            shutil.copy(harness.ROOT / "tests/data" / name, folder)
        self.server = self.enterContext(
            harness.Server("--models-dir", folder, model=folder / "qwen4exp.gguf")
        )
        page = self.open()
        transfer = """([name, digits]) => {
            const data = new DataTransfer();
            const bytes = Uint8Array.from(atob(digits), c => c.charCodeAt(0));
            data.items.add(new File([bytes], name, {type: "image/png"}));
            return data;
        }"""

        def carrying(name, path):
            return page.evaluate_handle(transfer, [name, base64.b64encode(path.read_bytes()).decode()])

        pending = page.locator("#pending-files img")
        paste = "data => draft.dispatchEvent(new ClipboardEvent('paste', {clipboardData: data}))"
        page.evaluate(paste, carrying("pasted.png", harness.ROOT / "docs/images/chat.png"))
        expect(pending).to_have_count(1)
        dropped = carrying("dropped.png", harness.ROOT / "tests/data/pictures/alpha.png")
        page.dispatch_event("#welcome", "drop", {"dataTransfer": dropped})
        expect(pending).to_have_count(2)
        files = upload("large.png", png(1600, 900)), upload("a.txt", b"Notes"), upload("bad.png", b"\x89PNG")
        page.set_input_files("#attach-files", files)
        expect(page.locator("#toast")).to_contain_text("“bad.png” is damaged")
        expect(page.get_by_role("img", name="large.png")).to_have_attribute(
            "src", re.compile("^data:image/jpeg")
        )
        self.screenshots("attaching-pictures")

        self.server.script(answer("A chat, a pattern and noise."))
        self.say("What are these?")
        self.expect_reply("noise")
        pictures = r"user\n(<\|vision_start\|>(<\|image_pad\|>)+<\|vision_end\|>){3}File"
        self.assertRegex(self.last_prompt(), pictures)
        page.reload()
        expect(page.locator(".user img")).to_have_count(3)
        self.screenshots("pictures")
        self.button("pasted.png").click()
        expect(page.get_by_role("dialog").get_by_role("img")).to_be_visible()
        self.screenshot("picture")
        self.button("Close").click()

        notice = page.get_by_text("This model cannot see")
        expect(notice).to_be_hidden()
        page.locator("#model-picker").select_option("qwen3")
        expect(notice).to_be_visible()
        self.screenshot("cannot-see")


if __name__ == "__main__":
    harness.main()
