"""Runs schemathesis against a server of its own. Usage: generated_requests.py [EXAMPLES for each route]"""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Server

# 501 and 503 are answers that the server means to give.
SETTINGS = '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "3xx", "4xx", "501", "503"]\n'

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    (folder / "schemathesis.toml").write_text(SETTINGS)
    (folder / "config.json").write_text("{}")
    options = "--max-context", 256, "--slot-save-path", folder / "slots", "--config", folder / "config.json"
    with Server(*options) as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += [
            "--checks",
            "not_a_server_error,response_schema_conformance",
            "--phases",
            "examples,fuzzing",
        ]
        command += ["--max-examples", sys.argv[1] if len(sys.argv) > 1 else "100", "--request-timeout", "120"]
        command += ["--suppress-health-check", "too_slow"]
        status = subprocess.run(command, cwd=folder, check=False).returncode
        assert server.stop() == 0, server.log
sys.exit(status)
