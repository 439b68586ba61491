"""Includes point down the table of layers in docs/architecture.md, and internals stay in `detail`."""

import re
import unittest
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]

# What each layer may include beside itself, and whatever those may.
BELOW = {
    "core": [],
    "os": ["core"],
    "quant": ["core"],
    "routing": ["core"],
    "gguf": ["os", "quant"],
    "text": ["gguf"],
    "picture": ["core"],
    "chat": ["text", "picture"],
    "options": ["routing"],
    "backend": ["quant", "routing"],
    "storage": ["backend", "options", "os"],
    "model": ["gguf", "storage"],
    "moe": ["storage", "text"],
    "kv": ["model"],
    "runtime": ["kv", "moe"],
    "engine": ["runtime"],
    "hub": ["engine", "picture"],
    "doctor": ["hub"],
    "bench": ["hub"],
    "serve": ["chat", "hub"],
}
PLAIN_DATA = {"options.hpp", "generation.hpp", "moe/eviction.hpp"}
ONLY_IN_PROGRAMS = re.compile(r"(boost/beast|CLI)/")
SYSTEM_CALLS = re.compile(r"(sys/.*|unistd|fcntl|windows|liburing|sched|pthread)\.h")
STRING_LITERAL = re.compile(r'"(?:\\.|[^"\\\n])*"')
OF_A_VENDOR = re.compile(r"cuda.*\.h|hip/.*\.h|sycl/.*\.hpp")


def sources(*folders):
    for folder in folders:
        yield from (
            path for path in (ROOT / folder).rglob("*") if path.suffix in {".hpp", ".cpp", ".cu", ".cuh"}
        )


def includes(path):
    return re.findall(r'^#\s*include [<"](.+?)[>"]', path.read_text(), re.MULTILINE)


def layer_of(name):
    """Of a path within include/strata or src."""
    first, _, rest = name.partition("/")
    return "options" if name in PLAIN_DATA else first if rest else "engine"


def reach(layer):
    return {layer}.union(*map(reach, BELOW[layer]))


def library():
    for folder in "include/strata", "src":
        for path in sources(folder):
            yield path, layer_of(path.relative_to(ROOT / folder).as_posix())


def offences(paths, offends):
    return [
        f"{path.relative_to(ROOT)}: {name}"
        for path in paths
        for name in includes(path)
        if offends(path, name)
    ]


class Layers(unittest.TestCase):
    maxDiff = None

    def test_includes_point_down(self):
        layers = dict(library())
        self.assertEqual(set(layers.values()), set(BELOW))

        def points_up(path, name):
            return name.startswith("strata/") and layer_of(name.removeprefix("strata/")) not in reach(
                layers[path]
            )

        self.assertEqual(offences(layers, points_up), [])

    def test_the_library_knows_no_back_end_or_program(self):
        outside = {path.name for folder in ("apps", "backends") for path in (ROOT / folder).iterdir()} - {
            "strata"
        }
        found = offences(
            sources("include", "src"), lambda _, name: name.split("/")[0] in outside - {"windows"}
        )
        self.assertEqual(found, [])

    def test_http_serving_and_flags_are_for_programs_alone(self):
        self.assertEqual(
            offences(sources("include", "src", "backends"), lambda _, n: ONLY_IN_PROGRAMS.match(n)), []
        )

    def test_the_librarys_messages_name_no_flag(self):
        found = [
            f"{path.relative_to(ROOT)}: {literal}"
            for path in sources("include", "src", "backends")
            for literal in STRING_LITERAL.findall(path.read_text())
            if re.search(r'[" ]--[a-z]', literal)
        ]
        self.assertEqual(found, [])

    def test_no_folder_has_more_than_18_headers(self):
        headers = Counter(
            path.parent.relative_to(ROOT).as_posix()
            for path in sources("include", "src", "backends", "apps")
            if path.suffix in {".hpp", ".cuh"}
        )
        self.assertEqual({folder: count for folder, count in headers.items() if count > 18}, {})

    def test_system_calls_lie_in_a_folder_for_their_system(self):
        portable = [
            p
            for p in sources("include", "src", "backends", "apps")
            if not {"posix", "windows"} & set(p.parts)
        ]
        self.assertEqual(offences(portable, lambda _, name: SYSTEM_CALLS.fullmatch(name)), [])

    def test_nothing_is_built_on_atomic_waits(self):
        """In MinGW's GCC 12 they can miss a wake-up, and then wait for ever."""
        everything = sources("include", "src", "backends", "apps", "tests")
        self.assertEqual(offences(everything, lambda _, name: name in ("barrier", "latch", "semaphore")), [])

    def test_kernels_know_no_vendor_and_no_engine(self):
        def offends(_, name):
            return OF_A_VENDOR.fullmatch(name) or re.match(r"strata/(engine|runtime|model|moe|kv)", name)

        self.assertEqual(offences(sources("backends/gpu", "backends/cpu"), offends), [])

    def test_only_the_headers_that_the_guide_lists_declare_public_names(self):
        guide = (ROOT / "docs/library.md").read_text()
        opens_public = re.compile(r"^namespace strata(::(?!detail)\w+)? \{", re.MULTILINE)
        public = [
            p.relative_to(ROOT / "include").as_posix()
            for p in sources("include")
            if opens_public.search(p.read_text())
        ]
        self.assertGreater(len(public), 10)
        self.assertEqual([name for name in public if f"`{name.removeprefix('strata/')}`" not in guide], [])


if __name__ == "__main__":
    unittest.main()
