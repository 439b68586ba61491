"""Formulas in replies: what is typeset, what is left as text, and what TeX may not do to the page."""

import json
import random

from browser import SAMPLE, SharedServerTest, answer, expect, harness, upload

MATHS = r"""The roots of $ax^2 + bx + c$ are, for \(a \ne 0\):
$$
x = \frac{-b \pm \sqrt{b^2 - 4ac}}{2a}
$$
A **vector $\vec v_1 * \vec v_2$** and a matrix, which cost $5 and $6:

\[
\begin{pmatrix} 1 & 0 \\ 0 & 1 \\ 2 & 3 \\ 4 & 5 \end{pmatrix} \cancel{y}
=
\boxed{\sum_{n=1}^\infty \frac{1}{n^2}} + \int_0^1 \mathbb{E}[X_t]\,dt + \overbrace{a + b + c + d}^{4}
\]

| Norm | Value |
|---|---|
| $|x|$ | $ y + 1 $ |
"""

# Markdown, the TeX of each formula in it, and for some the text that must be shown.
FORMULAS = [
    (r"\[ 1 \\ 2 \]", [r" 1 \\ 2 "], None),
    (r"\[a \\[2pt] b\]", [r"a \\[2pt] b"], None),
    ("*so $a*b$ and $c_1$, $d_2$*", ["a*b", "c_1", "d_2"], None),
    ("It is $5, so $x$ is the $n$th.", ["x", "n"], None),
    ("当$x$为", ["x"], None),
    ("- one\n  $$\n  a\n  - b\n  $$", ["\n  a\n  - b\n  "], None),
    ("> $$\n> a\n> $$", ["\na\n"], None),
    (r"$\$5 < \pmb{x} \fcolorbox{red}{blue}{y}$", [r"\$5 < \pmb{x} \fcolorbox{red}{blue}{y}"], None),
    *(
        (text, [], text)
        for text in (
            "$5 and $6",
            "$5-$6, or US$7/US$8",
            "5$ and 6$",
            "5 $ and 6 $",
            "$ 5 or $ 6",
            "$HOME/$USER and ${a}${b}",
            "Cheap ($$) and dearer ($$)",
            "https://example.invalid/?$a=1&$=2",
            r"$\frac{a$ and \(\unknown \\ b\)",
            r"$\def\a#1{\a{#1#1}}\a x$",
            r"$$\begin{alignedat}{999999999}a\end{alignedat}$$",
            r"$\message{x}$",
        )
    ),
    (r"$$\begin{alignedat}{1}a&=b\end{alignedat}$$", [r"\begin{alignedat}{1}a&=b\end{alignedat}"], None),
    (r"\$x\$", [], "$x$"),
    (r"`$x$` and `$a` or `b$` and ``\(`\)``", [], r"$x$ and $a or b$ and \(`\)"),
    ("```\necho $$ $x$\n```\n$$y$$", ["y"], "echo $$ $x$"),
    ("    indented $x$", [], "indented $x$"),
]

HOSTILE_MATHS = r"""$\href{javascript:window.ran=1}{a}$ $\url{https://example.invalid}$
$\includegraphics{https://example.invalid/leak.png}$ $\htmlStyle{position:fixed}{a}$ $\htmlId{stop}{a}$
$\text{<img src=x onerror="window.ran=1" style="position:fixed">}$
$</annotation><script>window.ran=1</script>$
$\color{red" onclick="window.ran=1}{a}$ [a](https://example.invalid "$x$")
$\kern-15em\smash{\rule[9em]{999em}{999em}}$
"""


class Maths(SharedServerTest):
    def test_maths_is_typeset_with_the_server_s_own_fonts(self):
        page = self.open()
        self.server.script(answer(MATHS), pause_at=60)
        self.say("Solve it")
        self.server.wait_for_pause()
        expect(self.reply.locator(".katex").first).to_be_visible()
        self.server.resume()
        self.expect_reply("which cost $5 and $6:")
        expect(self.reply.locator(".katex")).to_have_count(7)
        expect(self.reply.locator(".katex-display")).to_have_count(2)
        expect(self.reply.locator("strong .katex")).to_have_count(1)
        expect(self.reply.get_by_role("cell")).to_have_count(2)
        # The numerator is above the denominator only if KaTeX's styles got past the Content-Security-Policy.
        fraction = self.reply.locator(".katex-html .mfrac").first
        above, below = (fraction.get_by_text(text, exact=True).first.bounding_box() for text in "±2")
        self.assertGreater(below["y"], above["y"] + 10)
        self.assertGreater(self.reply.locator(".sqrt path").bounding_box()["height"], 10)
        loaded = "[...document.fonts].filter(font => font.status == 'loaded').map(font => font.family)"
        harness.wait_for(lambda: {"KaTeX_Main", "KaTeX_Math", "KaTeX_AMS"} <= set(page.evaluate(loaded)))
        self.assertEqual([url for url in self.requested if not url.startswith(self.server.url)], [])
        self.screenshots("maths")

    def test_formulas_are_told_from_prices_and_code(self):
        self.open()
        self.show_replies(markdown for markdown, _, _ in FORMULAS)
        replies = self.page.get_by_role("article", name="The model")
        for index, (markdown, formulas, text) in enumerate(FORMULAS):
            with self.subTest(markdown):
                self.assertEqual(replies.nth(index).locator("annotation").all_text_contents(), formulas)
                self.assertIn(text or "", replies.nth(index).text_content())

    def test_no_mix_of_delimiters_leaves_a_placeholder_or_loses_a_word(self):
        self.open()
        pieces = [
            "$",
            "$$",
            "\\(",
            "\\)",
            "\\[",
            "\\]",
            "\\",
            "`",
            "\n```\n",
            "\n",
            "\n\n",
            "    ",
            " ",
            "*",
            "> ",
        ]
        chance = random.Random(23)
        words = [f"w{number}w" for number in range(6)]
        texts = ["".join("".join(chance.choices(pieces, k=3)) + word for word in words) for _ in range(150)]
        self.show_replies(texts)
        for text, shown in zip(texts, self.page.locator(".step > .prose").all_text_contents(), strict=True):
            self.assertNotIn("\ufdd0", shown, text)
            self.assertEqual([word for word in words if word not in shown], [], text)

    def test_maths_cannot_link_fetch_run_or_cover_the_page(self):
        page = self.open()
        self.show_replies([HOSTILE_MATHS])
        expect(self.reply.locator(".katex")).to_have_count(8)
        expect(self.reply.locator(".maths :is(a, img, script, [id], [href], [onclick])")).to_have_count(0)
        expect(self.reply.get_by_role("link")).to_have_attribute("title", "$x$")
        self.assertIsNone(page.evaluate("window.ran"))
        self.assertEqual([url for url in self.requested if not url.startswith(self.server.url)], [])
        expect(self.reply.locator(".step > .prose")).to_have_css("overflow-y", "hidden")

    def show_replies(self, texts):
        """Imports and opens a conversation with these replies."""
        saved = json.loads(SAMPLE.read_bytes())
        conversation = saved["conversations"][0]
        reply = conversation["messages"][1]
        conversation["messages"] = [reply | {"steps": [{"content": text, "calls": []}]} for text in texts]
        self.page.set_input_files("#import-file", upload("x.json", json.dumps(saved).encode()))
        self.page.get_by_role("link", name=conversation["title"]).click()
        expect(self.page.get_by_role("article")).to_have_count(len(conversation["messages"]))


if __name__ == "__main__":
    harness.main()
