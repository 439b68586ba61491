"""Puts the GPU code from nvcc's Linux object into Clang's Windows object of the same source.

Usage: adopt_kernels.py LINUX_OBJECT WINDOWS_OBJECT CLANG_COMMAND...

Clang compiles the host's side, which registers each kernel with the CUDA runtime by its mangled name.
nvcc's names differ, in anonymous namespaces and since size_t is another type on Linux, so they are matched
and replaced.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path


def run(*words: str | Path) -> bytes:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout


def by_signature(names: list[str]) -> dict[str, str]:
    signatures = run("c++filt", *names).decode().splitlines() if names else []
    alike = (re.sub(r"(?<=\d)(u?l)l\b", r"\1", each.replace("long long", "long")) for each in signatures)
    return dict(zip(alike, names, strict=True))


def main() -> None:
    linux_object, windows_object, *clang = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        fatbin, assembly = Path(scratch, "kernels.fatbin"), Path(scratch, "host.s")
        run("objcopy", "-O", "binary", "--only-section=.nv_fatbin", linux_object, fatbin)
        embed = "-Xclang", "-fcuda-include-gpubinary", "-Xclang", fatbin
        run(*clang, "--cuda-host-only", *embed, "-S", "-o", assembly)

        # Both objects store the kernels' names as strings in their data sections.
        strings = run("strings", "--data", linux_object).decode()
        theirs = by_signature(re.findall(r"^_Z\w+$", strings, re.MULTILINE))
        text = assembly.read_text(encoding="latin-1")
        for signature, name in by_signature(re.findall(r'\.asciz\t"(_Z\w+)"', text)).items():
            if signature not in theirs:
                sys.exit(f"nvcc compiled no kernel {signature}; give its parameters types of a fixed width")
            text = text.replace(f'"{name}"', f'"{theirs[signature]}"')
        assembly.write_text(text, encoding="latin-1")
        run(clang[0], "--target=x86_64-w64-windows-gnu", "-c", assembly, "-o", windows_object)


if __name__ == "__main__":
    main()
