"""Checks a custom tool's grammar against Lark and Python's re: test_lark.py GRAMMAR_WALKER."""

import itertools
import json
import random
import re
import subprocess
import sys
import unittest

try:
    import lark
except ImportError:
    print("skipped: lark is not installed")
    sys.exit(77)

WALKER = sys.argv.pop(1)
LETTERS = 'aB" 海'
TEXTS = ["".join(each) for size in range(4) for each in itertools.product(LETTERS, repeat=size)]
SYNTAXES = range(7)
EDIT = r"""
?start: "edit"i NAME [":" INT] LF change+ "done" LF?  // A comment.
change.2: ("+" | "-") /(.*)/ LF -> line
        # Another.
        | "@" ~ 2..3 LF
NAME: ("a".."z" | "\u6d77" | "\\" | "\.")+
%import common (INT, LF)
"""


def run(tasks):
    """A task's inputs are tried as calls in syntax 1, which is JSON between tags."""
    lines = ""
    for task in tasks:
        calls = [{"name": "f", "arguments": {"input": text}} for text in task.get("inputs", [])]
        texts = [f"<tool_call>{json.dumps(call, ensure_ascii=False)}</tool_call>" for call in calls]
        lines += json.dumps({"texts": texts, "walks": 0, "syntax": 1} | task) + "\n"
    done = subprocess.run([WALKER], input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def oracle(grammar):
    parser = lark.Lark(grammar, lexer="dynamic_complete")

    def accepts(text):
        try:
            parser.parse(text)
        except lark.UnexpectedInput:
            return False
        return True

    return accepts


def expression(pick, rules, depth):
    """A random expression. It adds the named rules that it uses to `rules`."""
    kind = pick.randrange(8) if depth else pick.randrange(2)
    if kind == 0:
        text = "".join(pick.choices('aB"海', k=pick.randrange(1, 3)))
        return json.dumps(text, ensure_ascii=pick.random() < 0.5) + pick.choice(["", "i"])
    if kind == 1:
        return pick.choice(["/[ab]/i", "/[^a ]/", '"A".."Z"', r"/\"+/", "WORD", "PAIR"])
    one = expression(pick, rules, depth - 1)
    if kind == 2:
        return f"({one}){pick.choice(['*', '+', '?', ' ~ 2', '~1..2'])}"
    if kind == 3:
        return f"[{one}]"
    other = expression(pick, rules, depth - 1)
    if kind == 4:
        name = f"rule_{len(rules)}"
        rules.append(f'{name}: {one}\r\n  | {name} "B" {other}\n')
        return name
    return f"({one} | {other})" if kind == 5 else f"{one} {other}"


def random_grammars(count):
    pick = random.Random(1)
    for _ in range(count):
        rules = []
        start = expression(pick, rules, 2)
        ignored = pick.choice(["", '%ignore " "\n'])
        yield f'start: {start}\n{"".join(rules)}PAIR: "a" "B"\n%import common.WORD\n{ignored}'


class Lark(unittest.TestCase):
    def check(self, cases):
        """Each case is a task and its oracle."""
        for (task, accepts), result in zip(cases, run(task for task, _ in cases), strict=True):
            self.assertNotIn("refusal", result, task)
            for text, admitted in zip(task["inputs"], result["admitted"], strict=True):
                self.assertEqual(admitted, bool(accepts(text)), (task | {"inputs": text}))

    def test_random_grammars_match_what_lark_matches(self):
        self.check([({"lark": each, "inputs": TEXTS}, oracle(each)) for each in random_grammars(40)])

    def test_a_grammar_holds_in_every_call_syntax(self):
        good = ['EDITa海:12\n+"x"\\\t\r\u2028\n-\n@@@\ndone', "edit\\.\n@@\ndone\n"]
        bad = ["", "edita\ndone", "edita\n@\ndone", "edit.\n+\ndone", "edita\n+\ndone\n\n", "edita\n+\nDONE"]
        accepts = oracle(EDIT.replace("/(.*)/", "/.+/?"))  # Lark has no empty terminals, but Codex uses one.
        self.assertEqual([accepts(text) for text in good + bad], [True] * len(good) + [False] * len(bad))
        self.check([({"lark": EDIT, "inputs": good + bad}, accepts)])
        tasks = [{"lark": EDIT.replace("(.*)", "(.?)"), "syntax": each, "walks": 4} for each in SYNTAXES]
        for task, result in zip(tasks, run(tasks), strict=True):
            self.assertTrue(result["walks"], task)
            for arguments in result["walks"]:
                self.assertTrue(accepts(json.loads(arguments)["input"]), (task, arguments))

    def test_the_common_terminals_are_lark_s(self):
        names = """DIGIT HEXDIGIT INT SIGNED_INT DECIMAL FLOAT SIGNED_FLOAT NUMBER SIGNED_NUMBER
            ESCAPED_STRING LCASE_LETTER UCASE_LETTER LETTER WORD CNAME WS_INLINE WS CR LF NEWLINE SH_COMMENT
            CPP_COMMENT C_COMMENT SQL_COMMENT"""
        texts = r"""7 f G -12 +1. .5 . 1e9 -1.5E-3 1e _a1 ab "a\"b" "a"b" "\" #x //x /*a*b**/ /**/*/ --x"""
        texts = [*texts.split(), " \t", "\f\n", "\r", "\n", "\r\n\n", '"\n"', "#\n"]
        grammars = [f"start: T\n%import common.{name} -> T" for name in names.split()]
        self.check([({"lark": each, "inputs": texts}, oracle(each)) for each in grammars])

    def test_a_regex_has_python_s_dot_classes_and_flags(self):
        texts = ["a\r", "a\n", "A\n", "]", "a", "b", "A", "aB", "AB", "ab"]
        regexes = ["a.", "(?s)a.", "(?is)^a.$", "[]a]", "[^]a]", "(?i)[^a]", "a(?i:b)", "(?i:a)b", r"(?s:.)."]
        self.check([({"tool_regex": each, "inputs": texts}, re.compile(each).fullmatch) for each in regexes])

    def test_a_regex_has_python_s_groups_anchors_and_escapes(self):
        texts = ["May 7", "May 777", "{ab}", "ab", "[", ":", "x", "", "xx", "xxx", "\0", "🙂"]
        regexes = [r"^(?P<month>May|June)\s+(?P<day>\d{1,2})$", r"\A{[a-z]+}\Z", "[^[:]", "x{,2}", "x+?"]
        regexes += [r"\0|\U0001F642"]
        self.check([({"tool_regex": each, "inputs": texts}, re.compile(each).fullmatch) for each in regexes])

    def test_deep_nesting_of_alternatives_that_start_alike(self):
        grammar = """start: sum
            sum: term "+" sum | term "-" sum \\
                | term
            term: atom "*" term | atom "/" term | atom
            atom: INT | "(" sum ")"
            %import common.INT
            %import common.INT"""
        deep = "(1*" * 40 + "2" + "-3)" * 40
        texts = [deep, deep + ")", deep[:-1], "(((((1)))))/2", "((1)*)"]
        self.check([({"lark": grammar, "inputs": texts}, oracle(grammar))])
        (result,) = run([{"lark": grammar, "inputs": ["(" * 5000 + "1" + ")" * 5000]}])
        self.assertEqual(result["admitted"], [True])

    def test_counts_in_braces(self):
        grammar = 'start: "a"{2} "b"{1,} "c"{0, 1}'
        texts = ["aab", "aabbbc", "ab", "aa", "aabcc"]
        self.check([({"lark": grammar, "inputs": texts}, re.compile("a{2}b+c?").fullmatch)])

    def test_a_refusal_names_the_tool_the_cause_and_the_position(self):
        cases = [
            ('start: "é" X', 'undefined rule "X" at line 1, column 12'),
            ('a: "a"', "no rule called start"),
            ('start: "a"\nstart: "b"', 'second definition of "start" at line 2'),
            ("start: pair\npair{x}: x x", "no colon .* line 2, column 5"),
            ('start: "a', "without its end at line 1, column 8"),
            ('start: ("a"]', "bracket without its end"),
            ('start: "a")', "unexpected character .* column 11"),
            ('start: "b".."a"', "malformed range"),
            ('start: "a" ~ 3..2', "malformed count"),
            ("start: /a(?=b)/", "bad regex at line 1, column 8; .*look-around"),
            ("start: /[[:alpha:]]/", "POSIX class"),
            ('start: /".*?"/', "lazy quantifier"),
            ('start: "a" start', "no text matches"),
            ("start: /a b/x", "flag other than"),
            ("%declare A", "directive other than"),
            ("%import common.INTEGER", 'unknown import "INTEGER" at line 1, column 16'),
            ('start: a | "x"\na: start "y"', "left recursion"),
            ("start: " + "(" * 100_000, "more than 64 deep"),
            ("#" * (2**20 + 1), "1 MiB"),
        ]
        for (_, cause), result in zip(cases, run({"lark": text} for text, _ in cases), strict=True):
            self.assertRegex(result.get("refusal", ""), f'^tool "f": .*{cause}')

    def test_a_damaged_grammar_is_refused_or_can_be_followed(self):
        pick, tasks = random.Random(2), []
        for text in random_grammars(600):
            at = pick.randrange(len(text))
            damage = pick.choice(["", "start", *'"[]()|*{},\\\n#/%~.->?:'])
            tasks.append({"lark": text[:at] + damage + text[at + pick.randrange(3) :], "inputs": ["a", "aB"]})
        refusals = [result["refusal"] for result in run(tasks) if "refusal" in result]
        self.assertTrue(100 < len(refusals) < 550)
        for refusal in refusals:
            self.assertRegex(refusal, r"at line \d+, column \d+;|called start|no text matches")


if __name__ == "__main__":
    unittest.main()
