"""Claude Code and Codex, set up as docs/clients.md says. scripts/long/real-agents runs this."""

import itertools
import os
import re
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

import harness
from harness import written_call

AGENTS = Path(os.environ["AGENTS"])
CONTEXT = "131072"
TASK = "Fix the greeting in greet.sh, and run it."


def settings_for(client):
    """The first block of code under its heading."""
    page = (harness.ROOT / "docs/clients.md").read_text()
    return re.search(rf"(?s)## {client}\n.*?```\w+\n(.*?)```", page)[1]


class Agent:
    """The tests. A subclass gives the command, and the calls that the model makes."""

    def setUp(self):
        self.assertEqual([name for _, name in socket.if_nameindex()], ["lo"], "the agents must be confined")
        harness.DEADLINE = 1200
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.project = self.home / "project"
        self.project.mkdir()
        self.file = self.project / "greet.sh"
        self.file.write_text('echo "helo $((6 * 7))"\n')

    def run_agent(self, server):
        command, variables = self.set_up(settings_for(self.name).replace("http://127.0.0.1:8080", server.url))
        return subprocess.run(
            command,
            cwd=self.project,
            env={"HOME": str(self.home), "PATH": "/usr/bin:/bin"} | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=harness.DEADLINE,
        ).stdout

    def test_it_reads_edits_and_runs(self):
        server = self.enterContext(harness.Server("--max-context", CONTEXT))
        for step, reply in enumerate([*self.calls(), "It greets properly now."]):
            server.script(f"This is step {step}.\n</think>\n\n{reply}", match=TASK)
        output = self.run_agent(server)
        self.assertIn("It greets properly now.", output, server.log)
        self.assertIn("hello", self.file.read_text())
        turns = server.jobs()[-1]["prompt"].partition(TASK)[2]
        self.assertRegex(turns, r'(?s)<tool_response>[^<]*"helo .*<tool_response>[^<]*hello 42', server.log)

        requests = server.records()[::-1]
        self.assertEqual(len(requests), 4, server.log)
        for before, after in itertools.pairwise(requests):
            old = before["prompt_tokens"] + before["new_tokens"]
            print(f"{self.name} reused {after['reused_tokens']} of {old} old tokens")
            self.assertGreaterEqual(after["reused_tokens"], 0.95 * old)

    def test_it_recognises_a_full_context(self):
        output = self.run_agent(self.enterContext(harness.Server("--max-context", 1024)))
        self.assertIn(self.words_for_full_context, output)


class ClaudeCode(Agent, unittest.TestCase):
    name, words_for_full_context = "Claude Code", "Prompt is too long"

    def set_up(self, settings):
        program = AGENTS / "claude_agent_sdk/_bundled/claude"
        command = [
            program,
            "--print",
            TASK,
            "--permission-mode",
            "default",
            "--allowedTools",
            "Read,Edit,Bash",
        ]
        return command, dict(re.findall(r"export (\w+)=(\S+)", settings))

    def calls(self):
        return [
            written_call("Read", file_path=self.file),
            written_call("Edit", old_string="helo", new_string="hello", file_path=self.file),
            written_call("Bash", description="Run it", command="sh greet.sh"),
        ]


class Codex(Agent, unittest.TestCase):
    name, words_for_full_context = "Codex", "ran out of room"

    def set_up(self, settings):
        (self.home / ".codex").mkdir()
        (self.home / ".codex/config.toml").write_text(settings)
        program = AGENTS / "codex_cli_bin/bin/codex"
        return [program, "exec", "--skip-git-repo-check", "--sandbox", "workspace-write", TASK], {}

    def calls(self):
        commands = ["cat greet.sh", "sed -i s/helo/hello/ greet.sh", "sh greet.sh"]
        return [written_call("exec_command", cmd=command, login="false") for command in commands]


if __name__ == "__main__":
    harness.main()
