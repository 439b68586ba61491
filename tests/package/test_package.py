"""Strata as other people get it: from the packages in build/packages, or fetched by CMake."""

import json
import re
import shutil
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

ROOT = Path(__file__).resolve().parents[2]
GRANITE = "hf:ibm-granite/granite-3.1-1b-a400m-instruct"
QUESTION = "What is the capital of France? Answer in one word."


def run(*words):
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode != 0:
        raise AssertionError(f"{words} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


class Examples:
    """For a test case whose `folder` is outside the checkout."""

    @classmethod
    def build_examples(cls, *settings):
        shutil.copytree(ROOT / "examples", cls.folder / "examples")
        cls.built, cls.settings = cls.folder / "built", settings
        run("cmake", "-G", "Ninja", "-S", cls.folder / "examples", "-B", cls.built, *settings)
        run("cmake", "--build", cls.built)
        cls.granite = run(ROOT / "build/cpu/bin/strata-cli", "pull", GRANITE).strip()

    def test_the_generator_answers(self):
        self.assertIn("Paris", run(self.built / "generate", self.granite, QUESTION))

    def test_a_routing_policy_of_ones_own_saves_misses_for_a_little_kl(self):
        report = run(
            self.built / "own_routing", self.granite, "128", "The sky is blue because air scatters light."
        )
        own, exact, kl, _, agreement = map(float, re.findall(r"\d[\d.e-]*", report))
        self.assertLess(own, exact)
        self.assertTrue(0 < kl < 2 and agreement > 0.3, report)

    def test_a_storage_policy_of_ones_own_conforms(self):
        self.assertEqual(run(self.built / "own_storage", self.folder), "It conforms.\n")

    def test_an_eviction_policy_of_ones_own_is_scored_and_changes_no_logit(self):
        text, trace = "The sky is blue because air scatters light.", self.folder / "routing.trace"
        replayed, _, verdict = run(self.built / "own_eviction", self.granite, "256", text, trace).splitlines()
        *others, belady = map(int, re.findall(r"\d+", replayed))
        self.assertTrue(0 < belady < min(others), replayed)
        self.assertEqual(verdict, "The logits are identical.")

    def test_an_architecture_of_ones_own_matches_its_golden(self):
        files = (ROOT / f"tests/data/models/phi3.{end}" for end in ("gguf", "tokens", "logits.f32"))
        self.assertIn("It matches the reference.", run(self.built / "own_architecture", *files))

    def test_several_conversations_with_tool_calls_are_served_at_once(self):
        cities = ["Paris", "Amsterdam", "Rome"]
        transcripts = run(self.built / "serve_tools", GRANITE, *cities).split("[get_weather ")[1:]
        self.assertEqual(len(transcripts), len(cities), transcripts)
        for city, transcript in zip(cities, transcripts, strict=True):
            arguments, _, answer = transcript.partition("] ")
            self.assertEqual(json.loads(arguments), {"city": city})
            self.assertIn(str(12 + len(city)), answer)  # What the example's tool answers.

    def test_the_released_examples_build_unchanged_without_the_servers_dependencies(self):
        source, built = self.folder / "released", self.folder / "released-built"
        shutil.copytree(ROOT / "examples", source)
        # This folder has those files of release 0.1.0 that have changed since.
        shutil.copytree(ROOT / "tests/data/examples-0.1.0", source, dirs_exist_ok=True)
        hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("CURL", "OpenSSL", "Boost")]
        run("cmake", "-G", "Ninja", "-S", source, "-B", built, *self.settings, *hidden)
        run("cmake", "--build", built)
        self.assertIn("Paris", run(built / "generate", self.granite, QUESTION))


class Installed(Examples, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="strata pâquet ")))
        (cls.deb,) = (ROOT / "build/packages").glob("strata-*-linux-cpu.deb")
        run("dpkg-deb", "--extract", cls.deb, cls.folder)
        cls.prefix = cls.folder / "usr"
        cls.build_examples(f"-DCMAKE_PREFIX_PATH={cls.prefix}")

    def test_the_archive_has_what_the_deb_has(self):
        listed = run("tar", "--list", "--file", self.deb.with_suffix(".tar.gz")).splitlines()
        in_archive = {name.partition("/")[2] for name in listed if not name.endswith("/")}
        in_deb = {
            path.relative_to(self.prefix).as_posix() for path in self.prefix.rglob("*") if path.is_file()
        }
        self.assertEqual(in_archive, in_deb)
        self.assertLess(
            {"share/man/man1/strata-server.1", "lib/systemd/system/strata-server.service"}, in_deb
        )

    def test_it_serves_granite(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        server = subprocess.Popen(
            [self.prefix / "bin/strata-server", self.granite, "--port", str(port)], cwd=self.folder
        )
        self.addCleanup(server.wait)
        self.addCleanup(server.kill)
        body = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0, "max_tokens": 16}
        address = f"http://127.0.0.1:{port}/v1/chat/completions"
        request = Request(address, json.dumps(body).encode(), {"Content-Type": "application/json"})
        deadline = time.monotonic() + 300
        while True:
            try:
                reply = json.load(build_opener(ProxyHandler({})).open(request))
                break
            except OSError:
                self.assertTrue(server.poll() is None and time.monotonic() < deadline, "it never answered")
                time.sleep(0.2)
        self.assertIn("Paris", reply["choices"][0]["message"]["content"])

    def test_bash_completes_commands_and_flags(self):
        script = """source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                    _strata "$1"; echo "${COMPREPLY[*]}" """
        completion = self.prefix / "share/bash-completion/completions/strata-cli"
        for program, words, expected in (
            ("strata-cli", ["gen"], "generate"),
            ("strata-cli", ["generate", "--ignore"], "--ignore-eos"),
            ("strata-server", ["--por"], "--port"),
            ("strata-server", ["--no-la"], "--no-lazy"),
        ):
            found = run("bash", "-c", script, "-", completion, self.prefix / "bin" / program, *words)
            self.assertEqual(found.strip(), expected)

    def test_a_back_end_can_be_checked_against_the_installed_suite(self):
        source = self.folder / "backend"
        source.mkdir()
        (source / "main.cpp").write_text("""
            #include <strata/backends.hpp>
            #include <strata/check_backend.hpp>
            int main() { return static_cast<int>(strata::check_backend<strata::backends::cpu>().size()); }
        """)
        (source / "CMakeLists.txt").write_text("""
            cmake_minimum_required(VERSION 3.25)
            project(own_backend CXX)
            find_package(strata 0.1 REQUIRED)
            add_executable(check main.cpp)
            target_link_libraries(check PRIVATE strata::strata strata::selftest)
        """)
        run("cmake", "-G", "Ninja", "-S", source, "-B", source / "built", *self.settings)
        run("cmake", "--build", source / "built")
        run(source / "built/check")

    def test_a_policy_that_breaks_its_concept_gets_a_short_message(self):
        source = """
            #include <strata/backends.hpp>
            #include <strata/engine.hpp>
            struct forgetful { float score(float logit, bool) const { return logit; } };
            strata::engine<strata::storage::mmap, forgetful, strata::backends::cpu>* engine;
        """
        folders = [f"-I{self.prefix}/include", f"-I{self.prefix}/include/strata/detail"]
        command = [
            "g++",
            "-std=c++20",
            "-fsyntax-only",
            "-fno-diagnostics-show-caret",
            *folders,
            "-xc++",
            "-",
        ]
        message = subprocess.run(command, input=source, capture_output=True, text=True).stderr
        self.assertRegex(message, "(?s)routing_policy.*swap_margin")
        self.assertLess(len(message.splitlines()), 20, message)


class Fetched(Examples, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
        cls.build_examples(
            f"-DSTRATA_GIT={ROOT.as_uri()}", f"-DSTRATA_GIT_TAG={commit}", "-DCMAKE_BUILD_TYPE=Release"
        )


if __name__ == "__main__":
    unittest.main()
