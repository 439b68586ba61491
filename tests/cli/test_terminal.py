"""strata-cli chat, through a pseudo-terminal. Usage: test_terminal.py PROGRAM"""

import fcntl
import json
import os
import pty
import random
import re
import select
import signal
import struct
import subprocess
import termios
import unittest

from program import PROGRAM, TINY, CliCase, run

UP, DOWN, LEFT, HOME, DELETE = "\x1b[A", "\x1b[B", "\x1b[D", "\x1b[H", "\x1b[3~"
CTRL_C, CTRL_D, BACKSPACE = "\x03", "\x04", "\x7f"
PASTE_ON, PASTE_OFF = b"\x1b[?2004h", b"\x1b[?2004l"
GREEDY = "--temperature", 0, "--max-new", 4


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


class Screen:
    """strata-cli in a terminal of its own."""

    def __init__(self, case, *words, stdout=None):
        self.master, self.slave = pty.openpty()
        fcntl.ioctl(self.slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        os.set_blocking(self.master, False)
        self.first_mode = termios.tcgetattr(self.slave)
        self.shown, self.read_up_to = b"", 0
        engine = "--threads", 1, "--device", "cpu", "--expert-profile", "none"
        self.process = subprocess.Popen(
            [PROGRAM, *map(str, (*words, *engine))],
            stdin=self.slave,
            stdout=stdout or self.slave,
            stderr=self.slave,
            cwd=case.folder,
            env={"TERM": "xterm", "LANG": "C", "HOME": str(case.folder)},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        case.addCleanup(self.close)

    def close(self):
        self.process.kill()
        self.process.communicate()
        os.close(self.master)
        os.close(self.slave)

    def exchange(self, keys=b""):
        """Reads what is shown, and returns the keys that could not be written yet."""
        readable, writable, _ = select.select([self.master], [self.master] if keys else [], [], 60)
        if not readable and not writable:
            raise AssertionError(f"nothing follows {self.shown[-600:]}")
        if readable:
            self.shown += os.read(self.master, 1 << 16)
        return keys[os.write(self.master, keys[:4096]) :] if writable else keys

    def type(self, keys):
        keys = keys if isinstance(keys, bytes) else keys.encode()
        while keys:
            keys = self.exchange(keys)

    def expect(self, pattern):
        while not (found := re.compile(pattern).search(self.shown, self.read_up_to)):
            self.exchange()
        self.read_up_to = found.end()
        return found

    def prompt(self):
        self.expect(rb"\n> ")
        return self

    def reply(self, keys):
        self.type(keys)
        result = json.loads(self.expect(rb'(\{"text".*\})\r\n')[1])
        self.read_up_to -= 1
        self.prompt()
        return result


def gist(result):
    return result["timings"]["prompt_tokens"] + result["timings"]["reused_tokens"], result["tokens"]


class Terminal(CliCase):
    def chat(self):
        # The template shows the model only the last turn, so each can be compared with `generate`.
        template = self.folder / "last.jinja"
        template.write_text("[{{ messages[-1].content }}]")
        self.common = TINY, "--chat-template", template, *GREEDY
        return Screen(self, "chat", *self.common, "--json").prompt()

    def generate(self, text):
        (self.folder / "prompt.txt").write_bytes(text.encode())
        return run("generate", *self.common, "--json", "--prompt-file", self.folder / "prompt.txt")

    def assert_turn(self, screen, keys, text):
        self.assertEqual(gist(screen.reply(keys)), gist(json.loads(self.generate(text).stdout)), text[:80])

    def token(self, text):
        return self.result("tokenize", TINY, "--prompt", text)["tokens"][-1]

    def test_a_paste_is_one_turn(self):
        screen = self.chat()
        self.assertIn(PASTE_ON, screen.shown)
        self.assert_turn(
            screen, "see " + pasted("one\r\ttwo\r\n\nthree\r") + "!\r", "see one\n\ttwo\n\nthree\n!"
        )
        self.assert_turn(screen, pasted("the " * 1300) + "\r", "the " * 1300)
        self.assert_turn(screen, pasted(f"a{UP}{BACKSPACE}{CTRL_D}b") + "\r", f"a{UP}{BACKSPACE}{CTRL_D}b")

    def test_a_paste_without_brackets_is_one_turn(self):
        self.assert_turn(self.chat(), "one\rtwo\r\n\tthree\n", "one\ntwo\n\tthree")

    def test_a_paste_beyond_the_context_arrives_whole_and_is_refused(self):
        screen, text = self.chat(), "A line of a long file.\n" * 20000
        screen.type(pasted(text) + "\r")
        self.assertIn(screen.expect(rb"too long: \d+ tokens")[0].decode(), self.generate(text).stderr)
        self.assert_turn(screen.prompt(), "Hi\r", "Hi")

    def test_up_recalls_earlier_turns_and_down_the_unsent_one(self):
        screen, unsent = self.chat(), "the " * 400
        screen.reply("first\r")
        screen.reply(pasted("second\nturn") + "\r")
        self.assert_turn(screen, UP + "s\r", "second\nturns")
        self.assert_turn(screen, UP * 9 + "\r", "first")
        self.assert_turn(screen, pasted(unsent) + UP + UP + DOWN * 3 + "\r", unsent)
        screen.type(CTRL_D)
        self.assertEqual(screen.process.wait(60), 0)
        self.assertEqual({path.name for path in self.folder.iterdir()}, {"last.jinja", "prompt.txt"})

    def test_keys_edit_whole_characters(self):
        screen, chance = self.chat(), random.Random(23)
        for _ in range(3):
            keys, left, right = "", [], ["."]
            for key in chance.choices([*"aé日😀" * 2, LEFT, BACKSPACE], k=40):
                keys += key
                if key not in (LEFT, BACKSPACE):
                    left.append(key)
                elif left:
                    moved = left.pop()
                    right[:0] = [moved] if key == LEFT else []
            self.assert_turn(screen, "." + LEFT + keys + "\r", "".join(left + right))
        self.assert_turn(screen, f"é日本{HOME}{DELETE}\r", "日本")
        self.assert_turn(screen, b"a\xffb\xe6c\r", "a\ufffdb\ufffdc")

    def test_a_backslash_continues_a_turn_and_ctrl_c_clears_it(self):
        screen = self.chat()
        screen.type("one\\\r")
        screen.expect(rb"\n\. ")
        self.assert_turn(screen, "two\r", "one\ntwo")
        screen.type("one\\\r")
        screen.expect(rb"\n\. ")
        screen.type("unwanted")
        screen.expect(rb"unwanted")
        screen.type(CTRL_C)
        self.assert_turn(screen.prompt(), "Hi\r", "Hi")

    def test_ctrl_c_ends_only_the_reply(self):
        endless = "--logit-bias", f"{self.token('a')}:100", "--temperature", 0, "--max-new", 30000
        screen = Screen(self, "chat", TINY, "--no-thinking", *endless).prompt()
        for _ in range(2):
            screen.type("Hi\r")
            screen.expect(rb"a{20}")
            # A paste during the reply must not meet the kernel's line editor and its limit.
            self.assertFalse(termios.tcgetattr(screen.slave)[3] & (termios.ICANON | termios.ECHO))
            screen.type(CTRL_C)
            self.assertLess(int(screen.expect(rb"Decode: (\d+) tokens")[1]), 30000)
            screen.prompt()

    def test_the_terminal_is_restored_however_the_chat_ends(self):
        for keys, status in (CTRL_D, 0), ("/exit\r", 0), ("", -signal.SIGTERM):
            screen = self.chat()
            screen.type(keys) if keys else screen.process.terminate()
            screen.expect(re.escape(PASTE_OFF))
            self.assertEqual(screen.process.wait(60), status)
            self.assertEqual(termios.tcgetattr(screen.slave), screen.first_mode)

    def test_a_models_control_characters_are_shown_and_not_obeyed(self):
        words = TINY, "--no-thinking", *GREEDY, "--logit-bias", f"{self.token(chr(27))}:100"
        escaped = rb"(\\u001b){4}"
        Screen(self, "generate", *words, "--prompt", "Hi").expect(escaped)
        screen = Screen(self, "chat", *words).prompt()
        screen.type("Hi\r")
        screen.expect(escaped)
        through_tee = Screen(self, "chat", *words, stdout=subprocess.PIPE).prompt()
        through_tee.type("Hi\r")
        self.assertRegex(through_tee.process.stdout.readline(), escaped)
        self.assertIn("\x1b" * 4, run("generate", *words, "--prompt", "Hi").stdout)

    def test_json_on_a_terminal_escapes_the_c1_controls_too(self):
        model = self.folder / "\x9b2J\x7fé.gguf"
        model.symlink_to(TINY)
        line = Screen(self, "pull", model, "--json").expect(rb"\{.*\}")[0]
        self.assertIn("\\u009b2J\\u007fé".encode(), line)
        self.assertEqual(json.loads(line)["path"], str(model))


if __name__ == "__main__":
    unittest.main()
