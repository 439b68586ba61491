"""A small Hugging Face hub on loopback. Prints its address, then serves until its input closes.

The folder given holds the repositories as repos/OWNER/NAME. Large files redirect to a second port, as they
do to a CDN. The file `faults` lists ways to misbehave, and `log` gets a line for each request.
With a second argument, "https", it makes itself a certificate, `certificate.pem`, and speaks TLS.
"""

import contextlib
import hashlib
import json
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

ROOT = Path(sys.argv[1])
SCHEME = "https" if sys.argv[2:] == ["https"] else "http"
PAGE = 3
# For each fault that limits the rate: the side that refuses, for how many seconds, and how it says so.
RATE_LIMITS = {
    "retry-after": ("hub", 1, {"Retry-After": 1}),
    "rate-limit": ("cdn", 1, {"RateLimit": '"resolvers";r=0;t=1'}),
    "long-wait": ("hub", 3600, {"Retry-After": 3600}),
}
limit_ends = {}


def is_large(path):
    return path.lower().endswith((".gguf", ".safetensors"))


def describe(path, data, faults):
    git_object = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    entry = {
        "type": "file",
        "path": path,
        "size": 2**43 if "vast" in faults else len(data),
        "oid": git_object,
    }
    if is_large(path):
        checksum = "../../../../outside" if "bad-checksum" in faults else hashlib.sha256(data).hexdigest()
        entry["lfs"] = {"oid": checksum, "size": len(data)}
    return entry


def list_files(folder, faults):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    entries = [describe(path.relative_to(folder).as_posix(), path.read_bytes(), faults) for path in files]
    if "bad-names" in faults:
        names = ["../../../../up-Q2_K.gguf", f"{ROOT}/absolute-Q3_K.gguf", "a\\..\\..\\back-Q5_K.gguf"]
        entries += [describe(name, b"x", faults) for name in names]
    return [{"type": "directory", "path": "docs", "size": 0, "oid": "0" * 40}, *entries]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        with contextlib.suppress(ConnectionError):  # A client that wants only a header hangs up.
            self.wfile.write(body[:cut])

    def send_file(self, data, faults):
        if "corrupt" in faults:
            data = data[::-1]
        if "overlong" in faults:
            data += b"more"
        cut = 4 if "drop" in faults else None
        start, _, end = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        first, last = int(start), min(int(end or len(data)), len(data) - 1)
        if "halve" in faults and last - first > 2**18:
            cut = (last - first) // 2
        if "Range" not in self.headers or "no-ranges" in faults:
            self.reply(200, data, cut=cut)
        elif "down-on-resume" in faults and first > 0:
            self.reply(503, b"busy")
        else:
            self.reply(
                206, data[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(data)}"}, cut
            )

    def do_GET(self):
        faults = (ROOT / "faults").read_text().split()
        side = "cdn" if self.server is cdn else "hub"
        with (ROOT / "log").open("a") as log:
            print(side, self.headers["Authorization"], self.headers["Range"], self.path, file=log)
        if "down" in faults:
            return None
        for fault, (limited, seconds, wait) in RATE_LIMITS.items():
            now = time.monotonic()
            if fault in faults and side == limited and now < limit_ends.setdefault(fault, now + seconds):
                return self.reply(429, headers=wait)
        if "gated" in faults and side == "hub" and self.headers["Authorization"] != "Bearer secret":
            return self.reply(401)

        url = urlsplit(self.path)
        owner, name, route, revision, *rest = unquote(url.path).removeprefix("/api/models")[1:].split("/")
        folder = ROOT / "repos" / owner / name
        entries = list_files(folder, faults)
        commit = hashlib.sha1(json.dumps(entries).encode()).hexdigest()
        if not folder.is_dir() or revision not in ("main", commit):
            return self.reply(404)
        if route == "revision":
            return self.reply(
                200, json.dumps({"sha": "../up" if "bad-commit" in faults else commit}).encode()
            )
        if route == "tree":
            start = int(parse_qs(url.query).get("cursor", ["0"])[0])
            link = f'<{address(hub)}{url.path}?recursive=true&cursor={start + PAGE}>; rel="next"'
            headers = {"Link": link} if start + PAGE < len(entries) else {}
            return self.reply(200, json.dumps(entries[start : start + PAGE]).encode(), headers)
        if side == "hub" and is_large(url.path):
            return self.reply(302, b"moved", {"Location": address(cdn) + self.path})
        return self.send_file(folder.joinpath(*rest).read_bytes(), faults)


def address(server):
    return f"{SCHEME}://127.0.0.1:{server.server_port}"


def self_signed_context():
    certificate, key = ROOT / "certificate.pem", ROOT / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mirror"
    names = "-addext", "subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command.split(), *names, "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


hub, cdn = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
tls = self_signed_context() if SCHEME == "https" else None
for listener in (hub, cdn):
    if tls:
        listener.socket = tls.wrap_socket(listener.socket, server_side=True)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
print(address(hub), flush=True)
sys.stdin.read()
