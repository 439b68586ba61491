"""Checks the grammar against jsonschema: random walks must validate, and both must agree on given values.

Usage: test_schemas.py GRAMMAR_WALKER
"""

import base64
import itertools
import json
import random
import subprocess
import sys
import unicodedata
import unittest
import uuid
from decimal import Decimal

try:
    from jsonschema import Draft202012Validator
except ImportError:
    print("skipped: jsonschema is missing; run scripts/install-dependencies --tests")
    sys.exit(77)

WALKER = sys.argv.pop(1)
STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def closed(required=(), **properties):
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def string(**keywords):
    return {"type": "string", **keywords}


def set_of(items, **keywords):
    return {"type": "array", "items": items, "uniqueItems": True, **keywords}


def dict_of(values, **keywords):
    return {"type": "object", "additionalProperties": values, **keywords}


ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
SIZED = [dict.fromkeys("abcd"[:size], 1) for size in range(5)]
TREE = {"$defs": {"node": closed(["n"], n=INTEGER, next={"$ref": "#/$defs/node"})}, "$ref": "#/$defs/node"}
PETS = [closed(["kind"], kind={"const": "cat"}, lives=INTEGER), closed(["kind"], kind={"const": "dog"})]

# Each schema comes with both valid and invalid values. jsonschema decides which are which.
CASES = [
    ({}, [None, 1.5e-7, 'a\n"\\🙂', [[], {}], {"": {"a": [True]}}]),
    ({"type": "object"}, [{}, {"a": 1, "b": [2]}, [], "a"]),
    ({"type": ["integer", "null"]}, [None, -3, 0, 1.5, "1"]),
    (
        closed(["b"], a=STRING, b=INTEGER, c={"type": "boolean"}),
        [{"b": 1}, {"a": "", "b": 1, "c": True}, {"b": 1, "c": False}, {"a": ""}, {}, {"b": 1, "d": 1}],
    ),
    (
        {"properties": {"ab": STRING, 'é"': NULL}, "required": ["z"], "additionalProperties": INTEGER},
        [{"z": 1, "a": 1, "abc": 2}, {"ab": "", 'é"': None, "z": 1}, {"z": 1, "ab": 1}, {"z": ""}, {}],
    ),
    (closed(a=False, b=True), [{}, {"a": 1}, {"b": 1}]),
    ({"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 3}, [[1] * n for n in range(5)]),
    ({"type": "array", "maxItems": 0}, [[], [1]]),
    ({"type": "array", "prefixItems": [STRING, NULL], "items": False}, [[], [""], ["", None], ["", None, 1]]),
    ({"enum": ["a", "ab", 1, None, [1, {"a": 2}]]}, ["a", "ab", "abc", 1, 2, None, [1, {"a": 2}], [1]]),
    ({"type": "integer", "enum": [1, 5, "a"], "minimum": 2}, [1, 5, "a"]),
    ({"anyOf": [string(maxLength=1), string(minLength=3)]}, ["", "海", "ab", "a\nb"]),
    ({"oneOf": PETS}, [{"kind": "cat", "lives": 9}, {"kind": "dog"}, {"kind": "dog", "lives": 9}]),
    (
        {"allOf": [{"properties": {"a": INTEGER}}, {"properties": {"a": {"minimum": 3}}, "required": ["a"]}]},
        [{"a": 3}, {"a": 2}, {"a": ""}, {}],
    ),
    (TREE, [{"n": 1, "next": {"n": 2, "next": {"n": 3}}}, {"n": 1, "next": {}}]),
    (string(minLength=2, maxLength=3), ["a", "🙂🙂", "\t\x01é", "abcd"]),
    (string(pattern=r"^[a-z][\w-]*$", minLength=2, maxLength=4), ["a", "a_-1", "ab123", "1a"]),
    (string(pattern=r"^(ab|c{2,3})+?\.\d?$|^x"), ["abcc.", "ccc.1", "c.", "x海", "yx", "ab.12"]),
    (string(pattern=r'^[^a-y"][é-海\n]["\\]$'), ['z海"', "🙂\n\\", 'a海"', 'zè"', 'z浸"']),
    (string(pattern="b"), ["abc", "b", "ac"]),
    (string(format="date"), ["2024-02-29", "2023-02-29", "1900-02-29", "2000-02-29", "2025-04-31"]),
    (string(format="date-time"), ["2025-12-31T23:59:59.5+01:00", "2025-01-01T24:00:00Z", "2025-01-01"]),
    (string(format="time"), ["08:30:00Z", "08:60:00Z"]),
    (string(format="duration"), ["P1Y2M3DT4H5M6S", "PT5M", "P2W", "5 minutes"]),
    (string(format="hostname"), ["a-b.example.org", "-a.org"]),
    (string(format="uri"), ["https://example.org:8080/a%20b?c=d#e", "mailto:a@example.org", "a b"]),
    (string(format="uri", minLength=1), ["https://example.org/", ""]),
    # Pydantic writes the next ones for HttpUrl, Path, SecretStr, set and multiple_of.
    (
        string(format="uri", minLength=1, maxLength=2083),
        ["https://example.org/a?b#c", "a b", "a:" + "b" * 2082],
    ),
    (string(format="path"), ["/tmp/a b", "C:\\a", 1]),
    (string(format="password", maxLength=2), ["ab", "abc"]),
    (set_of(INTEGER), [[], [3, 1, 2], [1, 10, 11], [1, 2, 1], [10, 10]]),
    (set_of(STRING), [["a", "ab", ""], ["a", "b", "a"], ["", ""], ["a,]", "a, ]"], ['"', '"']]),
    (set_of({"type": "number"}), [[1, 1.5], [1, 1.0], [0.5, 0.5]]),
    (set_of({"enum": ["red", "rose", None]}), [["rose", None, "red"], ["red", "red"], [None, None]]),
    (set_of({"type": "integer", "minimum": -1, "maximum": 1}, minItems=3), [[1, 0, -1], [1, 0], [1, 0, 0]]),
    (set_of(set_of({"type": "boolean"})), [[[True], [False, True], []], [[True], [True]], [[True, True]]]),
    (set_of(closed(a={"type": "array", "maxItems": 2})), [[{"a": [1, 1]}, {}], [{"a": [1]}, {"a": [1]}]]),
    ({"type": "integer", "multipleOf": 3}, [0, 3, -12, 1, 10, 123456789012345678]),
    ({"type": "integer", "multipleOf": 86400, "minimum": 1}, [86400, 0, 8640, 864000]),
    ({"type": "number", "multipleOf": 0.25}, [1, 0.75, -2.5, 0.3, 10.0]),
    (string(format="uuid"), ["123e4567-e89b-12d3-a456-426614174000", "123e4567"]),
    (string(format="email"), ["a.b+c@example.org", "a.example.org"]),
    (string(format="ipv4"), ["192.0.2.255", "192.0.2.256", "1.2.3"]),
    (string(format="ipv6"), ["2001:db8::1", "::", "1:2:3:4:5:6:7:8", "1::2::3"]),
    (string(format="date", pattern="^2024-"), ["2024-02-29", "2024-02-30", "2025-01-01", "2024-soon"]),
    (string(format="date", pattern="-02-29$"), ["2024-02-29", "2023-02-29", "2024-02-28"]),
    (string(format="ipv4", pattern=r"^10\.", maxLength=8), ["10.0.0.1", "10.0.0.10", "11.0.0.1", "10.x"]),
    (string(format="email", pattern=r"^[a-c]+@"), ["ab@example.org", "d@example.org"]),
    (
        string(format="uri", pattern="^https://", maxLength=2083),
        ["https://example.org/a", "http://example.org/a"],
    ),
    # Pydantic writes the next ones for constrained strings and dicts.
    (string(format="uri", minLength=1, maxLength=200), ["https://a.org/" + "b" * n for n in (0, 186, 187)]),
    (string(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$", maxLength=5), ["a-b-c", "a-b-cd", "abcd-", "a"]),
    (string(pattern="^[^ ]+@[^ ]+$", maxLength=254), ["a@b", "ab", *("海@" + '"' * n for n in (252, 253))]),
    (string(pattern="^(abc)+$|^x$", minLength=4, maxLength=10), ["x", *("abc" * n for n in range(5))]),
    (string(pattern=r"(?i)^ab[^é]я$"), ["aBcЯ", "ABÉя", "abéя", "ab"]),
    (string(pattern=r"^(?P<year>\d{4})(?s:.)$"), ["2024\n", "202a\n"]),
    ({"allOf": [string(pattern="^a"), string(pattern="^.b?$")]}, ["a", "ab", "bb", "ac"]),
    (dict_of(INTEGER, propertyNames={"enum": ["a", "c"]}), [*SIZED, {"c": 1, "a": 1}, {"a": ""}]),
    (dict_of(INTEGER, propertyNames={"maxLength": 2}), [{"ab": 1, "": 2}, {"abc": 1}]),
    (dict_of(NULL, propertyNames={"format": "date"}), [{"2024-02-29": None}, {"2023-02-29": None}]),
    (dict_of(INTEGER, propertyNames={"enum": ["a", "b"]}, required=["a"]), SIZED),
    (closed(a=INTEGER, b=INTEGER) | {"propertyNames": {"pattern": "a"}}, SIZED),
    (dict_of(INTEGER, minProperties=1), SIZED),
    (dict_of(INTEGER, maxProperties=2), SIZED),
    (dict_of(INTEGER, maxProperties=2, required=["b"], properties={"a": INTEGER}), SIZED),
    (closed(["c"], a=INTEGER, b=INTEGER, c=INTEGER) | {"maxProperties": 2}, [*SIZED, {"b": 1, "c": 1}]),
    (closed(a=INTEGER, b=False, c=INTEGER) | {"minProperties": 2}, [*SIZED, {"a": 1, "c": 1}]),
    (
        dict_of(
            NULL, patternProperties={"^a": INTEGER, "b$": {"minimum": 5}}, properties={"ac": {"maximum": 0}}
        ),
        [{"a": 1, "ab": 5, "b": "", "c": None}, {"ab": 1}, {"a": None}, {"c": 1}, {"ac": 0}, {"ac": ""}],
    ),
    # And Zod writes these.
    (
        string(format="email", pattern=ZOD_EMAIL),
        ["a.b@example.org", ".a@example.org", "a..b@example.org", "a@example.o"],
    ),
    (string(pattern=ZOD_EMAIL, maxLength=9), ["a'b@c.org", "a'bc@c.org", "a..b@c.de", ".a@c.org"]),
    (string(pattern=r"^(?=.*[A-Z])(?=.*\d).{3,6}$"), ["aB1", "ab1", "aBc", "B1"]),
    ({"anyOf": [{"not": {}}, STRING]}, ["a", None, {}]),
    (closed(a={"not": {}}, b=INTEGER), [{"a": 1}, {"b": 1}]),
]


def ask(*tasks):
    defaults = {"strict": True, "syntax": None, "texts": [], "walks": 0}
    lines = "".join(json.dumps(defaults | t | {"schema": json.dumps(t["schema"])}) + "\n" for t in tasks)
    output = subprocess.run([WALKER], input=lines.encode(), stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def is_valid(schema, value):
    return Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).is_valid(value)


class Schemas(unittest.TestCase):
    def check(self, tasks):
        for task, result in zip(tasks, ask(*tasks), strict=True):
            schema = task["schema"]
            with self.subTest(schema=schema, syntax=task.get("syntax")):
                self.assertNotIn("refusal", result)
                for text, admitted in zip(task.get("texts", []), result["admitted"], strict=True):
                    self.assertEqual(admitted, is_valid(schema, json.loads(text)), text)
                self.assertGreaterEqual(len(result["walks"]), task["walks"] // 4)
                for text in result["walks"]:
                    self.assertTrue(is_valid(schema, json.loads(text)), text)

    def test_answers(self):
        styles = [{}, {"indent": 2}, {"separators": (",", ":")}]
        tasks = []
        for schema, values in CASES:
            texts = [json.dumps(value, ensure_ascii=False, **style) for value in values for style in styles]
            tasks.append({"schema": schema, "texts": texts, "walks": 20})
        self.check(tasks)

    def test_arguments_in_each_syntax(self):
        schemas = [closed(["x"], x=schema, y=string(minLength=1)) for schema, _ in CASES if schema != TREE]
        schemas += [TREE, {"oneOf": PETS}, {"properties": {"a": NULL}, "additionalProperties": INTEGER}]
        self.check([{"schema": s, "syntax": n, "walks": 4 if n else 12} for s in schemas for n in range(4)])
        gemma = 5  # Its syntax cannot enforce uniqueItems.
        tasks = [{"schema": s, "syntax": n, "walks": 6} for s in schemas for n in (4, gemma, 6)]
        self.check([t for t in tasks if t["syntax"] != gemma or "uniqueItems" not in json.dumps(t["schema"])])

    def test_a_repeated_name_does_not_count_as_a_property(self):
        texts = [json.dumps(each) for each in SIZED] + [
            '{"a": 1, "a": 1}',
            '{"a": {"b": [1]}, "b": {"b": "a"}}',
        ]
        few_names = dict_of(NULL, minProperties=3, propertyNames={"enum": ["a", "ab", "b"]})
        self.check([{"schema": dict_of(True, minProperties=2, maxProperties=3), "texts": texts, "walks": 0}])
        self.check([{"schema": closed(["x"], x=few_names), "syntax": n, "walks": 12} for n in (None, 0, 1)])
        [result] = ask({"schema": closed(x=few_names), "syntax": 5})
        self.assertRegex(result["refusal"], '"x".*"minProperties"')

    def test_random_patterns_with_assertions_and_lengths(self):
        pick = random.Random(1)

        def pattern(depth):
            if depth == 0:
                return pick.choice(["a", "b", "[^a]", ".", "海", "^", "$", "a*", ".*"])
            forms = ["{}{}", "{}{}", "(?:{}|{})", "(?={}){}", "(?!{}){}", "(?:{}.)*{}", "(?:{}){{1,2}}{}"]
            return pick.choice(forms).format(pattern(depth - 1), pattern(pick.randrange(depth)))

        values = ["".join(each) for size in range(5) for each in itertools.product("ab海", repeat=size)]
        texts = [json.dumps(value, ensure_ascii=False) for value in values]
        tasks = []
        for _ in range(60):
            schema = string(pattern=pattern(3), minLength=pick.randrange(3), maxLength=pick.randrange(2, 5))
            if any(is_valid(schema, value) for value in values):
                tasks.append({"schema": schema, "texts": texts, "walks": 0})
        self.assertGreater(len(tasks), 25)
        self.check(tasks)

    def test_unicode_categories(self):
        letters = "aZé海Я1٣ -_\n🙂"
        for name in "L", "Lu", "Nd":
            for escape, wanted in ("p", True), ("P", False):
                texts = [json.dumps(each, ensure_ascii=False) for each in letters]
                [result] = ask({"schema": string(pattern=f"^\\{escape}{{{name}}}$"), "texts": texts})
                expected = [unicodedata.category(each).startswith(name) == wanted for each in letters]
                self.assertEqual(result["admitted"], expected)

    def test_many_fields_share_the_work_on_one_format(self):
        urls = {f"u{n}": string(format="uri", minLength=1, maxLength=200 + n) for n in range(500)}
        self.check([{"schema": closed(**urls), "texts": ['{"u499": "https://a.org"}'], "walks": 0}])

    def test_a_reference_is_percent_decoded(self):
        names = {
            "A%3CB%3e": "A<B>",
            "caf%C3%A9%20+": "café +",
            "a%7E1b": "a/b",
            "%2541": "%41",
            "5%x%4": "5%x%4",
        }
        schemas = [{"$defs": {name: INTEGER}, "$ref": f"#/$defs/{text}"} for text, name in names.items()]
        self.check([{"schema": schema, "texts": ["1", '"a"'], "walks": 4} for schema in schemas])

    def test_bounds_of_numbers(self):
        bounds = [None, -120, -9.5, -0.05, 0, 0.25, 7, 100, 1099.125]
        texts = [str(n) for n in (-1000, -121, -120, -119, -10, -9, -1, 0, 1, 7, 8, 99, 100, 101, 1099, 1100)]
        fractions = ["-9.51", "-9.5", "-9.49", "-0.05", "-0.049", "0.0", "0.249", "0.250", "7.001", "1099.13"]
        kinds = [("integer", texts), ("number", texts + fractions)]
        keywords = [("minimum", "exclusiveMaximum"), ("exclusiveMinimum", "maximum")]
        tasks = []
        for low, high, (kind, tried), names in itertools.product(bounds, bounds, kinds, keywords):
            if low is None or high is None or high - low > 1:
                limits = {name: n for name, n in zip(names, (low, high), strict=True) if n is not None}
                tasks.append({"schema": {"type": kind, **limits}, "texts": tried, "walks": 4})
        self.check(tasks)

    def test_what_cannot_be_enforced_is_refused_by_name_or_ignored(self):
        cases = {
            "not": {"not": NULL},
            "multipleOf": {"type": "number", "multipleOf": 1e-30},
            "patternProperties": {"patternProperties": {r"(a)\1": NULL}},
            "propertyNames": {"propertyNames": {"pattern": "a.{40}$"}},
            "minProperties": closed(a=NULL) | {"minProperties": 2},
            "maxProperties": closed(["a"], a=NULL) | {"maxProperties": 0},
            "pattern": string(pattern="(?<=a)b"),
            "format": string(format="ipv4network"),
            "maxLength": string(pattern="^aa+bb+$", maxLength=3),
            "oneOf": {"oneOf": [INTEGER, {"type": "number"}]},
            "$ref": {"$ref": "other.json"},
            "minimum": {"type": "integer", "minimum": "1"},
        }
        for keyword, schema in cases.items():
            with self.subTest(keyword):
                strict, lenient = ask({"schema": schema}, {"schema": schema, "strict": False})
                self.assertIn(f'"{keyword}"', strict["refusal"])
                self.assertNotIn("refusal", lenient)
                nested = closed(a=STRING, b=closed(c={"type": "array", "items": schema}))
                for result in ask({"schema": nested}, {"schema": nested, "syntax": 0}):
                    self.assertIn('"b.c[]"', result["refusal"])

    def test_multiples_within_bounds(self):
        texts = [str(Decimal(n) / 100) for n in range(-1300, 1300, 25)] + ["0.07", "7.01", "100", "1000"]
        ranges = [{}, {"minimum": -7.5, "exclusiveMaximum": 10}, {"exclusiveMinimum": -0.001, "maximum": 999}]
        for kind, step, limits in itertools.product(["integer", "number"], [0.01, 0.75, 2.5, 7], ranges):
            schema = {"type": kind, "multipleOf": step, **limits}
            [result] = ask({"schema": schema, "texts": texts, "walks": 10})
            exact = json.loads(json.dumps(schema), parse_float=Decimal)  # As floats, 0.07 / 0.01 is not 7.
            with self.subTest(schema=schema):
                for text, admitted in zip(texts, result["admitted"], strict=True):
                    self.assertEqual(admitted, is_valid(exact, json.loads(text, parse_float=Decimal)), text)
                for text in result["walks"]:
                    self.assertTrue(is_valid(exact, json.loads(text, parse_float=Decimal)), text)

    def test_pydantics_decimal_is_written_as_a_number(self):
        digits = string(pattern=r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$")
        self.check([{"schema": {"anyOf": [{"type": "number"}, digits]}, "texts": ["1.5", '"a"'], "walks": 4}])

    def test_a_limit_on_a_decimals_digits_is_refused(self):
        # Pydantic 2.12 writes this for condecimal(max_digits=5, decimal_places=2).
        digits = string(pattern=r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)")
        [result] = ask({"schema": closed(price={"anyOf": [{"type": "number"}, digits]})})
        self.assertIn('"price"', result["refusal"])

    def test_a_pattern_overrides_a_format_that_it_contradicts(self):
        schema = string(format="time", pattern=r"^\d\d:\d\d$")
        [result] = ask({"schema": schema, "texts": ['"08:30"', '"08:30:00Z"']})
        self.assertEqual(result["admitted"], [True, False])

    def test_a_format_is_not_dropped_beside_a_pattern(self):
        for name, pattern in ("ipv4network", "^10"), ("uri", "a.{40}$"), ("uuid", "^x"):
            schema = string(format=name, pattern=pattern)
            strict, lenient = ask({"schema": schema}, {"schema": schema, "strict": False})
            self.assertIn('"format"', strict["refusal"])
            self.assertNotIn("refusal", lenient)

    def test_a_uuid_has_its_version(self):
        for version in range(1, 9):
            [result] = ask({"schema": string(format=f"uuid{version}"), "walks": 8})
            self.assertEqual({uuid.UUID(json.loads(text)).version for text in result["walks"]}, {version})

    def test_base64_decodes_to_text(self):
        samples = [bytes(range(first, 128)) for first in (0, 1, 2, 128)] + [
            b"???>>>",
            b"\xff",
            b"a\x80",
            b"ab\x80",
        ]
        for name, digits in ("base64", b"+/"), ("base64url", b"-_"):
            texts = [json.dumps(base64.b64encode(sample, digits).decode()) for sample in samples]
            [result] = ask({"schema": string(format=name), "texts": texts, "walks": 40})
            self.assertEqual(result["admitted"], [sample.isascii() for sample in samples])
            self.assertTrue(result["walks"])
            for text in result["walks"]:
                self.assertTrue(base64.b64decode(json.loads(text), digits, validate=True).isascii(), text)


if __name__ == "__main__":
    unittest.main()
