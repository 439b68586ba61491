"""Checks GBNF and regex constraints against Python's re: test_patterns.py GRAMMAR_WALKER."""

import itertools
import json
import random
import re
import subprocess
import sys
import unittest

WALKER = sys.argv.pop(1)
LETTERS = 'ab"海'
TEXTS = ["".join(each) for size in range(4) for each in itertools.product(LETTERS, repeat=size)]


def run(tasks):
    lines = "".join(json.dumps({"texts": [], "walks": 0} | task) + "\n" for task in tasks)
    done = subprocess.run([WALKER], input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def expression(pick, rules, depth):
    """A random expression as GBNF and as a regex. It adds the named rules that it uses to `rules`."""
    kind = pick.randrange(7) if depth else pick.randrange(2)
    if kind == 0:
        text = "".join(pick.choices(LETTERS, k=pick.randrange(3)))
        return json.dumps(text, ensure_ascii=pick.random() < 0.5), f"(?:{text})"
    if kind == 1:
        return (pick.choice(["[ab]", "[^a]", r"[\x61-\u6d77]", '["-]', "[^b-海]"]),) * 2
    gbnf, regex = expression(pick, rules, depth - 1)
    if kind == 2:
        times = pick.choice(["*", "+", "?", "{2}", "{1,}", "{0,2}", "{0}"])
        return f"({gbnf}){times}", f"(?:{regex}){times}"
    if kind == 3:
        rules.append(f"rule-{len(rules)} ::=\n  {gbnf} # A comment.\r\n")
        return f"rule-{len(rules) - 1}", regex
    other_gbnf, other_regex = expression(pick, rules, depth - 1)
    if kind == 4:
        return f"(\n{gbnf} |\n {other_gbnf})", f"(?:{regex}|{other_regex})"
    return f"{gbnf} {other_gbnf}", regex + other_regex


def random_grammars(count):
    pick = random.Random(1)
    for _ in range(count):
        rules = []
        gbnf, regex = expression(pick, rules, 3)
        yield f"root ::= {gbnf}\n" + "".join(rules), regex


class Patterns(unittest.TestCase):
    def test_both_notations_match_what_python_matches(self):
        cases = [
            ({name: text, "texts": TEXTS, "walks": 2}, regex)
            for gbnf, regex in random_grammars(60)
            for name, text in (("gbnf", gbnf), ("regex", regex))
        ]
        for (task, regex), result in zip(cases, run(task for task, _ in cases), strict=True):
            self.assertEqual(
                result.get("admitted"), [bool(re.fullmatch(regex, text)) for text in TEXTS], task
            )
            for text in result["walks"]:
                self.assertTrue(re.fullmatch(regex, text), (task, text))

    def test_recursion_any_character_and_alternatives_on_new_lines(self):
        grammar = 'root ::= "(" root ")" root\n  | "<" . ">"\n  | ""'
        good, bad = ["", "()", "(()(<\n>))<🙂>"], ["(", ")(", "(()", "<>", "<ab>", " ()"]
        (result,) = run([{"gbnf": grammar, "texts": good + bad}])
        self.assertEqual(result["admitted"], [True] * len(good) + [False] * len(bad))

    def test_a_refusal_has_its_cause_and_position(self):
        chain = "".join(f"r{index} ::= r{index + 1}\n" for index in range(20_000))
        cases = [
            ("gbnf", 'root ::= "é" x\n', 'undefined rule "x" at line 1, column 14'),
            ("gbnf", 'a ::= "a"', "no rule called root"),
            ("gbnf", '\nroot = "a"', "no ::= .* line 2, column 6"),
            ("gbnf", 'root ::= "a', "without its end at line 1, column 10"),
            ("gbnf", 'root ::= ("a"', r"a \( without .* column 10"),
            ("gbnf", 'root ::= "a")', "unexpected character .* column 13"),
            ("gbnf", r"root ::= [\d]", "unknown escape .* column 11"),
            ("gbnf", r'root ::= "\U00110000"', "bad escape"),
            ("gbnf", r'root ::= "\ud800"', "surrogate"),
            ("gbnf", "root ::= [b-a]", "backwards"),
            ("gbnf", 'root ::= "a"{3,2}', "malformed count"),
            ("gbnf", 'root ::= "a"{100001}', "0 to 100000"),
            ("gbnf", "root ::= <[7]>", "token reference"),
            ("gbnf", "root ::= " + "(" * 100_000, "more than 64 deep .* column 74"),
            (
                "gbnf",
                'root ::= sum\nsum ::= "1" | " "* sum "+1"',
                'left recursion in the rule "sum" at line 2',
            ),
            ("gbnf", f'root ::= r0\n{chain}r20000 ::= r0 | "a"', "left recursion"),
            ("gbnf", 'root ::= "a" root', "no text matches"),
            ("gbnf", "#" * (2**20 + 1), "1 MiB"),
            ("regex", "é(?=b)", "look-around.* at character 3"),
            ("regex", r"(a)\1", "unsupported escape at character 5"),
            ("regex", "a)", r"a \) without .* character 2"),
            ("regex", "a|*", "nothing to repeat at character 3"),
            ("regex", "a{100001}", "100,000"),
            ("regex", "(" * 100_000, "32 deep at character 33"),
        ]
        for (_, _, cause), result in zip(cases, run({name: text} for name, text, _ in cases), strict=True):
            self.assertRegex(result.get("refusal", ""), cause)

    def test_a_damaged_pattern_is_refused_or_can_be_followed(self):
        pick, tasks = random.Random(2), []
        for gbnf, regex in random_grammars(400):
            for name, text in ("gbnf", gbnf), ("regex", regex):
                at = pick.randrange(len(text))
                damage = pick.choice(["", "root", *'"[]()|*{},\\\n#^$-'])
                tasks.append(
                    {name: text[:at] + damage + text[at + pick.randrange(3) :], "texts": ["a", "ab"]}
                )
        refusals = [result["refusal"] for result in run(tasks) if "refusal" in result]
        self.assertTrue(100 < len(refusals) < 700)
        for refusal in refusals:
            self.assertRegex(
                refusal, r"at line \d+, column \d+;|at character \d+;|called root|no text matches"
            )


if __name__ == "__main__":
    unittest.main()
