"""Reads the matrices of logits that NumPy and strata-cli write."""

import ast
import struct


def read_npy(path):
    data = path.read_bytes()
    start = 10 + struct.unpack_from("<H", data, 8)[0]
    header = ast.literal_eval(data[10:start].decode())
    code = {"<f2": "e", "<f4": "f"}[header["descr"]]
    return list(struct.iter_unpack(f"<{header['shape'][1]}{code}", data[start:])), header["shape"]
