"""Makes PNG files with the standard library alone."""

import random
import struct
import zlib


def png(width, height, seed=0, whole=True):
    """Random pixels, which do not compress. Without `whole`, only the header is right."""
    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(3 * width) for _ in range(height if whole else 1))
    header = struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows, 0), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
