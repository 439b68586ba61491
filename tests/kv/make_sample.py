"""Writes tests/data/sessions/version-N.session from the layout in docs/conversations.md alone."""

import ctypes
import struct
from pathlib import Path

xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
xxh3.argtypes = [ctypes.c_char_p, ctypes.c_size_t]
xxh3.restype = ctypes.c_uint64


def listed(code, items):
    return struct.pack(f"<I{len(items)}{code}", len(items), *items)


pages = [bytes([value]) * 100 for value in (1, 2, 3)]
states = [bytes([value]) * 1000 for value in (4, 5)]
header = b"".join(
    [
        listed("B", b"a model"),
        listed("B", b"a layout"),
        struct.pack("<iiQQI", 1000, 4, 100, 1000, 0),
        listed("i", range(10, 20)),
        struct.pack("<I4i", 2, 4, 4, 10, 8),
        listed("f", [0.5, 2]),
        listed("Q", [xxh3(blob, len(blob)) for blob in pages + states]),
    ]
)
owner = listed("B", b"a key") + listed("B", b"a salt") + listed("Q", [7, 2**63])
for version, whole in (1, header), (2, header + owner):
    preamble = b"STRATASN" + struct.pack("<IIQ", version, len(whole), xxh3(whole, len(whole)))
    sample = Path(__file__).parent.parent / f"data/sessions/version-{version}.session"
    sample.write_bytes(b"".join([preamble, whole, *pages, *states]))
