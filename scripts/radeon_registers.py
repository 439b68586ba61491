"""Prints the registers, spills and static LDS of each Radeon kernel in objects, libraries or programs."""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgpack

# An ELF note of type NT_AMDGPU_METADATA holds a code object's description, as MessagePack.
METADATA_NOTE = re.compile(rb"\x07\0\0\0(.{4})\x20\0\0\0AMDGPU\0\0", re.DOTALL)


@dataclass(frozen=True)
class Kernel:
    target: str
    symbol: str
    registers: int
    spills: int  # Vector registers. Scalar ones spill into vector registers, which costs no memory access.
    scratch_bytes: int  # For each thread: spills, and arrays that could not be kept in registers.
    lds_bytes: int


def kernels_in(path: Path) -> Iterator[Kernel]:
    data = path.read_bytes()
    for note in METADATA_NOTE.finditer(data):
        metadata = msgpack.unpackb(data[note.end() : note.end() + int.from_bytes(note[1], "little")])
        for kernel in metadata["amdhsa.kernels"]:
            yield Kernel(
                metadata["amdhsa.target"].partition("--")[2],
                kernel[".name"],
                kernel[".vgpr_count"],
                kernel[".vgpr_spill_count"],
                kernel[".private_segment_fixed_size"],
                kernel[".group_segment_fixed_size"],
            )


def short_names(kernels: list[Kernel]) -> list[str]:
    symbols = "".join(f"{kernel.symbol}\n" for kernel in kernels)
    names = subprocess.run(
        ["c++filt", "--no-params"], input=symbols, capture_output=True, text=True, check=True
    )
    return re.sub(r"(\w+|\(anonymous namespace\))::", "", names.stdout).splitlines()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument(
        "--check",
        nargs="+",
        metavar="TARGET",
        help="print only the kernels for these targets that use scratch memory, and fail if there are any",
    )
    options = parser.parse_args()
    kernels = [kernel for path in options.files for kernel in kernels_in(path)]
    if options.check:
        if missing := set(options.check) - {kernel.target for kernel in kernels}:
            sys.exit(
                f"there is no kernel for {', '.join(sorted(missing))}; add it to CMAKE_HIP_ARCHITECTURES"
            )
        kernels = [kernel for kernel in kernels if kernel.target in options.check and kernel.scratch_bytes]
        if not kernels:
            return
    print("target   VGPRs spills scratch    LDS  kernel")
    for name, k in sorted(zip(short_names(kernels), kernels, strict=True), key=lambda pair: pair[0]):
        print(f"{k.target:8} {k.registers:5} {k.spills:6} {k.scratch_bytes:7} {k.lds_bytes:6}  {name}")
    if options.check:
        sys.exit(
            "these kernels keep values in scratch memory; make their tiles smaller, or their indices constant"
        )


if __name__ == "__main__":
    main()
