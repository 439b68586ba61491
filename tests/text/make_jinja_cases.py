"""Writes tests/data/text/jinja.json: what Jinja2, set up as transformers sets it up, makes of templates."""

import json
from datetime import datetime
from pathlib import Path

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

DATA = Path(__file__).parent.parent / "data" / "text"
NOW = datetime(2025, 3, 7, 9, 5)

VARIABLES = {
    "n": 7,
    "text": "  Héllo, wörld  ",
    "xs": [3, 1, 2],
    "words": ["pear", "Fig", "apple", "fig"],
    "d": {"b": 1, "a": [1.5, None, True], "é": 'q"\\\n\x01\x7f😀', "items": "own"},
    "people": [{"name": "Ann", "age": 40, "pet": {"kind": "cat"}}, {"name": "bob", "age": 9}],
    "numbers": [2.0, 1e15, 1e16, 1e-4, 1e-5, -0.0, 0.1, 2**63 - 1, -(2**63), 2**64 - 1],
}

# Each is printed as {{ EXPRESSION }}.
EXPRESSIONS = r"""
none, None, true, False, 1_000, 0x1F, 0o17, 0b11, 1.50, 2e3, 1.5E-7, (1,), (), [1, 2,], {'a': {'b': 1}}
'a' "b", 'it\'s', "\"'", '\x41\u00e9\U0001F600\101\0\q\\', '\t\r\n\a\b\f\v', '\u00a0\u200b', '}} %}'
numbers
1 + 2 * 3, (1 + 2) * 3, 7 / 2, 6 / 2, 7 // 2, -7 // 2, 7 // -2, -7 % 3, 7 % -3, 7.5 // 2, -7.5 % 2
2 ** 10, 2 ** -1, 2 ** 3 ** 2, -2 ** 2, +n, - -n, true + true, 1 - 2 - 3, 0.1 + 0.2, 10 ** 18
'a' ~ 1 ~ none ~ missing ~ [1], 'a' + 'b' ~ 2 * 3, 'ab' * 2, 2 * [0], 'a' * -1, xs + [4], (1,) + (2,)
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 1 == true, '1' == 1, [1] == (1,), 'a' < 'B', 'é' > 'z', [1, 2] <= [1, 3]
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, missing == other, missing == none, none != 0, [1] < [1, 0]
0 or 'x', 'a' and [], none or none, not 1 == 2, not xs, 1 or missing.x, 0 and missing.x, not 'a' in text
'ö' in text, '' in '', 2 in xs, 'a' in d, 1 in d, 4 not in xs, 'a' in missing, missing in xs, missing in d
'y' if n else 'n', ('y' if not n) ~ '!', 1 if 0 else 2 if 0 else 3, ('y' if 0) is defined
xs[0], xs[-1], xs.1, xs[3] is defined, text[3], text[-7], d['b'], d.b, d['items'], d.items is callable
[[1, 2]].0.1, none.x is defined, n[0] is defined, d[none] is defined, xs['a'] is defined, {1: 'a'}[1]
xs[1:], xs[:-1], xs[::-1], xs[::2], xs[-9:9], xs[2:1], xs[1::-1], xs[:0:-1], (1, 2)[:1], xs[none:]
text[2:5], text[::-1], text[-8:], text[::3], text[11:2:-2], text[99:], ''[::-1], text[:-99:-1]
missing is defined, missing is undefined, none is none, n is not none, text is string, d is mapping
n is number, n is integer, true is integer, true is number, true is boolean, 1.0 is float, 1 is true
false is false, n is odd, n is even, n is divisibleby 7, n is divisibleby(2), 'ab' is lower, '1' is upper
text is iterable, none is iterable, missing is iterable, n is iterable, d is sequence, missing is sequence
n is eq 7, n is ne(7), n is gt 1, n is le 1, 1 is in xs, none is sameas none, 0 is sameas false
xs is sameas xs, [] is sameas [], range is callable, n is defined and n is odd, xs|select is sequence
text|trim, '\u3000\x1c a\u00a0\n'|trim, 'xxaxx'|trim('x'), none|trim, missing|trim, 5|trim, text|length
text|upper, text|lower, 'hELLO wORLD'|capitalize, "it's a-b (c) d_e"|title, "it's a-b d_e 1x".title()
'Straße ﬁn ŉ ǆ ᾳ ᾷ İ'|upper, 'ßa ﬁn ŉ ǆa ᾳ ᾲ ᾷ ΐ'.title(), 'ßa ǆa'|title, 'ßA'|capitalize, 'ß' is lower
"İ ẞ ΟΔΟΣ Σ ΔΣ.Δ Δ'Σ."|lower, 'ΟΔΟΣ'|capitalize
missing|default('x'), none|default('x'), ''|d('x', true), missing|default, 0|default(1, boolean=true)
'aaa'|replace('a', 'bb'), 'aaa'|replace('a', '', 2), 'éa'|replace('', '-'), 101|replace(1, 2)
('<a href="x">&\'' | e) ~ '', (1|safe) ~ '', [1, 'a']|string, d|string, missing|string, none|string
'a\nb\n\nc\n'|indent, 'a\r\nb'|indent(2, true), 'a\n\nb'|indent('>', blank=true), ''|indent(first=true)
'ab'|center(5), 'a'|center(4), 'one two three four'|truncate(9), 'one two three four'|truncate(9, true)
'one two'|truncate(5), text|wordcount, d|attr('b') is defined, -3|abs, -2.5|abs
'12'|int, ' -3 '|int, '2.9'|int, 'x'|int, 'x'|int(5), 2.9|int, none|int, 'ff'|int(base=16), true|int
'1.5'|float, 2|float, 'x'|float, 2.5|round, 3.5|round, 2.675|round(2), 2.1|round(0, 'ceil'), 15|round(-1)
'%s and %r, %5d%%|%-4s|%05.1f|%x|%+d|%.2s|%g' % ('a', 'b', 42, 'é', 3.14159, 255, 1, 'xyz', 0.5)
'%s' % xs, '%(b)s' % d, '%s=%d'|format('a', 1), '%(k)s'|format(k=2), '%e' % 12.5
'{} {}'.format(1, 'a'), '{1}{0}{k!r}{{}}'.format('a', 'b', k='c'), '{:>4}|{:*^5}|{:03}'.format('a', 'b', 7)
'{:.2f}|{:4}|{:4}'.format(2.5, 1, 'a')
d|tojson
d|tojson(indent=2), [[], {}, [1]]|tojson(indent=4), xs|tojson(indent=0), xs|tojson(indent='\t')
d|tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')), 'é'|tojson(true), none|tojson()
numbers|tojson, {1: (2, 3), none: 0, false: 1.0}|tojson, '<&>\''|tojson
xs|length, d|count, missing|length, xs|first, xs|last, text|trim|first, []|first is defined, d|first
'ab'|list, d|list, missing|list, d|items|list, missing|items|list, xs|reverse|list, 'aé'|reverse
xs|join, xs|join(', '), people|join('+', attribute='name'), missing|join, [none, true]|join(0)
xs|sort, xs|sort(reverse=true), words|sort, words|sort(case_sensitive=true), people|sort(attribute='age')
{'b': 1, 'A': 2}|dictsort, {'b': 1, 'a': 2}|dictsort(by='value'), {9: 0, 10: 1}|dictsort(reverse=true)
words|unique|list, [1, 1.0, 2]|unique|list, xs|min, xs|max, words|min, people|max(attribute='age')
xs|sum, people|sum('age'), [[1], [2]]|sum(start=[]), xs|batch(2)|list, xs|batch(2, 0)|list
words|map('upper')|list, words|map('replace', 'p', '_')|list, people|map(attribute='name')|list
people|map(attribute='pet', default=0)|list, people[:1]|map(attribute='pet.kind')|list, none|map('d')|list
xs|select('odd')|list, xs|reject('>', 1)|list, [0, 1, '']|select|list, xs|select('in', [1, 2])|list
people|selectattr('pet')|list, people|rejectattr('age', 'lt', 18)|first, 1 if []|select else 0
text.strip(), text.lstrip(), text.rstrip(), text.strip(' Hd'), 'éaé'.lstrip('é'), text.upper()
text.split(), text.split(','), 'a,,b,'.split(','), ' a b  c '.split(none, 1), ' a b c '.rsplit(maxsplit=1)
'aaa'.rsplit('aa'), ''.split(), ''.split(','), 'a\r\nb\n\nc\x85'.splitlines(), 'a\nb'.splitlines(true)
'abc'.startswith('ab'), 'abc'.endswith(('x', 'c')), 'abc'.startswith('b', 1), 'a'.startswith('')
text.find('w'), text.find('z'), text.rfind('l'), text.index('l', 6), text.count('l'), 'ab'.count('')
'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.partition('='), 'a'.rpartition('=')
'abc'.removeprefix('a'), 'abc'.removesuffix('bc'), 'abc'.removesuffix('a'), '-'.join(words), '-5'.zfill(4)
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' \n'.isspace(), 'A1'.isupper(), 'é'.ljust(3)
d.get('b'), d.get('z'), d.get('z', 0), d.keys()|list, d.values()|list, d.items()|first, xs.index(2)
xs.count(1), range(3)|list, range(1, 3)|list, range(5, 0, -2)|list, range(0)|length, dict(d, b=2, c=3)
dict([('a', 1)]), range(*[1, 3])|list, dict(**{'a': 1}), strftime_now('%B %d, %Y %H:%M %a %j %%')
tools, documents, add_generation_prompt, bos_token, eos_token
missing.x
missing[0]
missing + 'a'
missing()
missing[1:]
'a' + 1
'a' + none
[1] + (2,)
1 < 'a'
none < 1
1 / 0
1 % 0
1 in 'a'
'a' in none
n|length
xs|select|length
xs[::0]
xs.append(1)
d.update({})
d.pop('b')
missing|tojson
missing|int
xs|items|list
'a'.split('')
'a'.index('b')
'%s %s' % 1
'%s' % (1, 2)
'{'.format()
range(100001)
n|no_such_filter
n is no_such_test
raise_exception('Stop: ' ~ n)
1 +
(1
[1 2]
'open
1 ? 2
'\x4'
"""

TEMPLATES = [
    "",
    "plain { text } %} }}\n\n",
    "a\r\nb\rc{{ 'd\r\ne' }}\r\n",
    "a  {{- 1 -}} \n b {#- c -#} d {%- if n -%} \n e {%- endif %}\n\nf",
    "  {% if n %}\n\t{% if n %}\n  x\n  {% endif %}  \n  {# c #}\n  {{ 1 }}\ny {% endif %}\nz",
    "  {%+ if n +%}\n  x\n  {%+ endif %}\n  {#+ c +#}\n{{+ 1 }} {% if n %}y{% endif %}",
    "{% if n %}  {% if n %}x{% endif %}\n  {% endif %}{#-#} {##}",
    "  {% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{% for i in range(4) %}{% if i == 0 %}a{% elif i == 1 %}b{% elif i == 2 %}"
    "{% else %}d{% endif %}{% endfor %}",
    "{% for x in xs %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.length }}{% endfor %}",
    "{% for x in xs %}{{ loop.first }}{{ loop.last }}{{ loop.previtem }}-{{ loop.nextitem }};{% endfor %}",
    "{% for x in xs if x > 1 %}{{ x }}/{{ loop.length }}{{ loop.cycle('a', 'b') }}{% endfor %}",
    "{% for x in missing %}a{% else %}b{% endfor %}{% for x in xs if x > 5 %}a{% else %}c{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{% for c in 'aé' %}{{ c }}.{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{{ b }}{{ a }}{% endfor %}"
    "{% for x in 1, 2 %}{{ x }}{% endfor %}",
    "{% for x in range(9) %}{% if x is odd %}{% continue %}{% elif x > 4 %}"
    "{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in xs %}{% for y in xs %}{% break %}{% endfor %}{{ loop.index }}{% endfor %}{{ x }}{{ loop }}",
    "{% for x in [1, [2, [3]]] recursive %}{{ loop(x) if x is iterable else (x, loop.depth) }}{% endfor %}",
    "{% set t = 0 %}{% for x in xs %}{{ t }}{% set t = t + x %}{{ t }}{% endfor %}{{ t }}",
    "{% if n %}{% set t = 1 %}{% endif %}{{ t }}{% set a, b = 1, 2 %}{% set a, b = b, a %}{{ a }}{{ b }}",
    "{% set s = namespace(t=0) %}{% for x in xs %}{% set s.t = s.t + x %}{% endfor %}"
    "{{ s.t, s['t'] }}{{ s.u }}",
    "{% set s = namespace({'a': 1}, b=2) %}{% set s.me = s %}{% set s.a, s.b = 3, 4 %}{{ s.me.me.b }}",
    "{% set t %} a{{ n }} {% set u = 1 %}{% endset %}"
    "[{{ t }}{{ u }}]{% set t | trim | upper %} b {% endset %}{{ t }}",
    "{% filter upper | replace('A', '4') %}a{{ 'b' }}{% endfilter %}"
    "{% with n = 1, m = n %}{{ n }}{{ m }}{% endwith %}{{ n }}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a }}{{ b }}{{ c }}{% endmacro %}"
    "{{ m(1) }}{{ m(1, c=2) }}{{ m()|length }}",
    "{% macro m() %}{{ x }}{{ t }}{% set n = 0 %}{% endmacro %}{% set t = 5 %}"
    "{% for x in xs %}{{ m() }}{% endfor %}{{ n }}",
    "{% macro m(i) %}{{ i }}{{ m(i - 1) if i }}{% endmacro %}{{ m(50) }}",
    "{% macro m(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, 3, k=4) }}",
    "{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(x) m() %}{{ x + n }}{% endcall %}",
    "{% set j = joiner('|') %}{% set c = cycler(1, 2) %}{% for x in xs %}"
    "{{ j() }}{{ c.next() }}{% endfor %}{{ c.current }}",
    "{% if false %}{{ n|no_such_filter }}{% endif %}{% set é = 1 %}{{ é }}",
    "{% for x in none %}{% endfor %}",
    "{% for a, b in xs %}{% endfor %}",
    "{% set a, b = xs %}",
    "{% set d.b = 1 %}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}",
    "{% if n %}",
    "{% if n %}{% endfor %}",
    "{% endif %}",
    "{% break %}",
    "{% include 'other' %}",
    "{% raw %}open",
    "{# open",
    "{{ n",
    "{{ }}",
]


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


POINT = {"type": "object", "properties": {"x": {"type": "number", "minimum": 0.0}}, "required": ["x"]}
PARAMETERS = {
    "type": "object",
    "properties": {
        "path": {"type": "array", "items": POINT, "description": "Où aller"},
        "mode": {"type": "string", "enum": ["walk", "fly"], "default": None},
        "tries": {"type": "integer", "examples": [1, "two"]},
    },
    "required": ["path"],
}
CONVERSATIONS = [
    {"messages": [{"role": "user", "content": " Hello\n"}], "add_generation_prompt": True},
    {
        "messages": [
            {"role": "system", "content": "Guide me. "},
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "<think>\nold\n</think>\n\nHello."},
            {"role": "user", "content": "Go east"},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [call("move", path=[{"x": 1.0}], mode="fly")],
            },
            {"role": "tool", "content": 'at "1"'},
            {"role": "assistant", "content": "<think>\nnew\nthought\n</think>\n\nDone."},
        ],
        "tools": [{"type": "function", "function": {"name": "move", "parameters": PARAMETERS}}],
    },
    {"messages": [{"role": "assistant", "content": "", "tool_calls": [call("a"), call("b", ok=True)]}]},
]


class Generation(Extension):
    """Transformers marks an assistant's text with this tag, which prints its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser):
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class RefusalError(TemplateError):
    pass


def refuse(message):
    raise RefusalError(message)


def tojson(item, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        item, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def outcome(source, variables):
    """The text, or as the error the message of raise_exception, or null for any other failure."""
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
    )
    jinja.filters["tojson"] = tojson
    jinja.globals.update(raise_exception=refuse, strftime_now=NOW.strftime)
    standard = {"tools": None, "documents": None, "add_generation_prompt": False}
    tokens = {"bos_token": "<|begin|>", "eos_token": "<|im_end|>"}
    try:
        return {"text": jinja.from_string(source).render(standard | tokens | variables)}
    except RefusalError as refusal:
        return {"error": refusal.message}
    except (TemplateError, SyntaxError, TypeError, ValueError, ArithmeticError):
        return {"error": None}


def main():
    sources = ["{{ " + line + " }}" for line in EXPRESSIONS.strip().split("\n")] + TEMPLATES
    cases = {
        "variables": VARIABLES,
        "snippets": [{"source": source} | outcome(source, VARIABLES) for source in sources],
        "chats": [
            {"file": path.name, "variables": chat} | outcome(path.read_text(encoding="utf-8"), chat)
            for path in sorted((DATA / "templates").glob("*.jinja"))
            for chat in CONVERSATIONS
        ],
    }
    text = (
        json.dumps(cases, ensure_ascii=False)
        .replace('{"source"', '\n{"source"')
        .replace('{"file"', '\n{"file"')
    )
    (DATA / "jinja.json").write_text(text.replace(" \n", "\n") + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
