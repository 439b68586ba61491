"""Reads and writes GGUF files, to make variants of the tiny models.

`keys` maps each name to its type and value, and `tensors` maps each name to its form (shape and type) and its
data. All of these are bytes, as they are stored.
"""

import struct

UINT32, STRING, ARRAY = 4, 8, 9
ALIGNMENT = 32


def _stored(text):
    data = text.encode()
    return struct.pack("<Q", len(data)) + data


def _aligned(data):
    return data + bytes(-len(data) % ALIGNMENT)


def uint32_value(number):
    return struct.pack("<II", UINT32, number)


def string_value(text):
    return struct.pack("<I", STRING) + _stored(text)


def read_gguf(path):
    """Returns `keys` and `tensors`, in the file's order."""
    with path.open("rb") as file:

        def number(code="<Q"):
            return struct.unpack(code, file.read(struct.calcsize(code)))[0]

        def text():
            return file.read(number()).decode()

        def value(kind):
            if kind == ARRAY:
                item, count = number("<I"), number()
                return struct.pack("<IQ", item, count) + b"".join(value(item) for _ in range(count))
            if kind == STRING:
                return struct.pack("<Q", size := number()) + file.read(size)
            return file.read((1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8)[kind])

        file.seek(8)
        tensor_count, key_count, keys, entries = number(), number(), {}, []
        for _ in range(key_count):
            name, kind = text(), number("<I")
            keys[name] = struct.pack("<I", kind) + value(kind)
        for _ in range(tensor_count):
            name, rank = text(), number("<I")
            entries.append((name, struct.pack("<I", rank) + file.read(8 * rank + 4), number()))
        file.read(-file.tell() % ALIGNMENT)
        data = file.read()
    ends = [start for _, _, start in entries[1:]] + [len(data)]
    return keys, {
        name: (form, data[start:end]) for (name, form, start), end in zip(entries, ends, strict=True)
    }


def write_gguf(path, keys, tensors):
    """Returns `path`. A stored session belongs to a model that this writes, so the layout must not change."""
    head, body = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys)), b""
    head += b"".join(_stored(name) + value for name, value in keys.items())
    for name, (form, data) in tensors.items():
        head += _stored(name) + form + struct.pack("<Q", len(body))
        body += _aligned(data)
    path.write_bytes(_aligned(head) + body)
    return path


def rename_tokens(source, path, old, new):
    """Copies a model to `path` and returns that. The consecutive tokens `old` get the texts `new`."""
    keys, tensors = read_gguf(source)
    vocabulary = keys["tokenizer.ggml.tokens"]
    before, after = (b"".join(map(_stored, texts)) for texts in (old, new))
    assert len(old) == len(new) and vocabulary.count(before) == 1
    return write_gguf(path, keys | {"tokenizer.ggml.tokens": vocabulary.replace(before, after)}, tensors)
