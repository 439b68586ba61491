"""Times builds of strata-server one after another under a profile's limits, and prints one table.

It writes the model unless it is there already. Flags after -- go to every server. The status is 1 if a
reply was wrong or a step failed. docs/performance.md describes the profiles.

Example: run_profile.py desktop --server old=old/narrow-server --server new=build/cuda/bin/narrow-server
"""

import argparse
import json
import os
import re
import select
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from zlib import crc32

from client import WORKLOADS, WORKLOADS_HELP, Client, workload_argument
from processes import BenchError, running, unwind_on_signals, wait_for
from race import Result, add_timing_options, free_port, race, serving, split_arguments
from siblings import SHAPES
from squeeze import make_cold, squeezed
from stand_in.families import FAMILIES
from stand_in.model import FLAVOURS
from table import table

BENCH = Path(__file__).resolve().parent
STARTED = time.monotonic()
# PCIe bandwidth, in GB/s, from which halving it comes closer to a desktop's 27 GB/s than leaving it alone.
CROWDED_FROM = 40
WRITE_SECONDS = 300
CONTEXT, LONG_CONTEXT = 36_864, 132_000


@dataclass(frozen=True)
class Profile:
    flags: tuple[str, ...] = ()
    cores: int = 0  # 0 means all cores
    narrow: dict[str, int] = field(default_factory=dict)  # the settings of narrow_card.cpp
    crowded: bool = False
    flavour: str = "Q2_0"
    ram_gib: float = 0  # RAM left available; if set, the model is on disk and starts uncached
    learnt_tokens: int = 0  # the length of the prompt that the expert profile is learnt from


WHOLE_CARD = Profile(("--vram-limit", "11G"), cores=6)
DESKTOP = replace(
    WHOLE_CARD,
    flags=(*WHOLE_CARD.flags, "--isa", "avx2"),
    narrow={"NARROW_SMS": 32, "NARROW_AMPERE": 1, "NARROW_PIN_GIB": 28},
    crowded=True,
)
PROFILES = {
    "desktop": DESKTOP,
    "low-ram": replace(
        DESKTOP,
        narrow=DESKTOP.narrow | {"NARROW_PIN_GIB": 12},
        flavour="IQ2_XS",
        ram_gib=26,
        learnt_tokens=32_768,
    ),
    "whole-card": WHOLE_CARD,
    "all-in-vram": Profile(),
    "no-card": Profile(("--device", "cpu"), cores=6),
}


@dataclass(frozen=True)
class Server:
    label: str
    variables: list[str]
    program: str
    flags: list[str]


def server_argument(text: str) -> Server:
    label, _, rest = text.partition("=")
    words = shlex.split(rest)
    variables = list(takewhile(re.compile(r"\w+=").match, words))
    if not re.fullmatch(r"[\w.-]+", label) or words == variables:
        raise argparse.ArgumentTypeError("write LABEL=PROGRAM, with letters, digits, . _ or - in the label")
    program, *flags = words[len(variables) :]
    if not shutil.which(program):
        raise argparse.ArgumentTypeError(f"{program} is not a program")
    return Server(label, variables, program, flags)


def say(text: str) -> None:
    print(f"[{time.monotonic() - STARTED:5.1f} s] {text}", file=sys.stderr, flush=True)


def writer_command(args: argparse.Namespace) -> list[str]:
    if args.sibling:
        words = ["siblings", args.sibling, args.folder / f"{args.sibling}.gguf"]
    else:
        words = ["stand_in", args.folder, "--flavour", args.flavour, "--seed", args.seed]
        words += ["--high-ids", args.high_ids]
    return ["-m", *map(str, words), *shlex.split(args.size)]


@contextmanager
def writing_model(folder: Path, writer: list[str]) -> Iterator[None]:
    """Writes the model while the block runs. The folder holds one at a time, as two would fill the RAM."""
    sources = [*sorted(BENCH.glob("stand_in/*.py")), BENCH / "siblings.py"]
    recipe = f"{shlex.join(writer)}\n{crc32(b''.join(path.read_bytes() for path in sources))}\n"
    record = folder / "recipe.txt"
    if record.exists() and record.read_text() == recipe:
        yield
        return
    if not record.exists() and any(folder.glob("*")):
        raise BenchError(f"{folder} holds files that this program did not write; give another --folder")
    folder.mkdir(parents=True, exist_ok=True)
    record.write_text("")
    for pattern in "*.gguf", "*.partial", "*.profile", "prompts/*.txt":
        for path in folder.glob(pattern):
            path.unlink()
    say(f"writing the model into {folder}")
    with running(["env", f"PYTHONPATH={BENCH}", sys.executable, *writer]) as process:
        yield
        if wait_for(process, WRITE_SECONDS, "writing the model") != 0:
            raise BenchError(f"writing the model failed; {folder} needs up to 54 GB")
    record.write_text(recipe)


class Bench:
    """One profile's resource limits, and what has been measured under them."""

    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.profile = PROFILES[args.profile]
        self.logs: Path = args.save or scratch
        self.logs.mkdir(parents=True, exist_ok=True)
        every = sorted(os.sched_getaffinity(0))
        # The first two CPUs take most interrupts, so they are the last to be chosen.
        self.cpus = sorted((every[2:] + every[:2])[: self.profile.cores or None])
        self.spare_cpus = sorted(set(every) - set(self.cpus)) or every
        self.crowd: subprocess.Popen[bytes] | None = None
        self.link_rate: float | None = None
        self.commands: dict[str, str] = {}
        self.rows: list[Result] = []
        self.warnings: list[str] = []
        self.failures: list[str] = []

    def run(self) -> None:
        with ExitStack() as caps:
            with writing_model(self.args.folder, writer_command(self.args)):
                if self.args.crowd_link:
                    self.crowd_link(caps)
            learnt = self.learn_experts() if self.profile.learnt_tokens else None
            if self.profile.ram_gib:
                make_cold(self.args.folder)
                caps.enter_context(squeezed(self.profile.ram_gib))
            for server in self.args.servers:
                self.time_server(server, learnt)

    def crowd_link(self, caps: ExitStack) -> None:
        command = [*taskset(self.spare_cpus[-1:]), self.args.crowd_link]
        process = caps.enter_context(running(command, subprocess.PIPE))
        assert process.stdout
        answered, _, _ = select.select([process.stdout], [], [], self.args.timeout)
        try:
            self.link_rate = float(process.stdout.readline() if answered else b"")
        except ValueError:
            raise BenchError("crowd-link did not measure PCIe; --crowd-link off does without it") from None
        if self.link_rate >= CROWDED_FROM:
            self.crowd = process
        else:
            process.terminate()
        say(self.link())

    def link(self) -> str:
        rate = f" at {self.link_rate:g} GB/s" if self.link_rate else ""
        return f"PCIe{rate}, {'crowded' if self.crowd else 'not crowded'}"

    def client(self) -> Client:
        prompts = None if self.args.sibling else self.args.folder / "prompts"
        return Client(free_port(), prompts, self.args.new_tokens, self.args.timeout)

    def command(self, server: Server, expert_profile: Path | None) -> list[str]:
        """The last value of a flag or variable wins, so the user's own come last."""
        workloads = self.args.workloads
        lengths = [int(workload) + 1024 for workload in workloads if workload.isdecimal()]
        context = max([LONG_CONTEXT if "128k" in workloads else CONTEXT, *lengths])
        flags = [*self.profile.flags, "--max-context", context, "--expert-profile", expert_profile or "none"]
        if self.args.sibling:
            flags += ["--spec", 1]
        if "restart" in workloads:
            flags += ["--conversation-folder", tempfile.mkdtemp(dir=self.scratch)]
        # Release 0.1.0 keeps prompts in the user's cache folder, and would reuse those of an earlier run.
        settings = self.profile.narrow | {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=self.scratch)}
        variables = [*(f"{name}={value}" for name, value in settings.items()), *server.variables]
        start = [*taskset(self.cpus), "env", *variables, server.program, self.args.folder]
        return [str(word) for word in (*start, *flags, *self.args.flags, *server.flags)]

    @contextmanager
    def log_of(self, name: str) -> Iterator[Path]:
        """If the block fails, the error ends with the log's last lines."""
        path = self.logs / f"{name}.log"
        try:
            yield path
        except BenchError as error:
            ending = path.read_text(errors="replace").splitlines()[-8:]
            raise BenchError("\n    ".join([f"{name}: {error}", *ending])) from error

    def learn_experts(self) -> Path:
        """The first server learns the expert profile, once for each model, and all start from copies."""
        learnt: Path = self.args.folder / "experts.profile"
        if not learnt.exists():
            say("learning the expert profile")
            client = self.client()
            command = self.command(self.args.servers[0], learnt)
            with self.log_of("learning") as path, path.open("w") as log, serving(command, client, log):
                words = client.text_of("128k-0").split()[-self.profile.learnt_tokens :]
                client.send(" " + " ".join(words))
        if not learnt.exists():
            raise BenchError(f"the server did not save {learnt}")
        return learnt

    def time_server(self, server: Server, learnt: Path | None) -> None:
        client = self.client()

        def report(result: Result) -> None:
            say(f"{server.label}: {json.dumps(result)}")
            if result.get("right", result.get("warm_up_right")) is False:
                workload = result.get("workload", "the warm-up")
                self.failures.append(f"{server.label}: a reply in {workload} differs from the stand-in's")
            if "workload" in result:
                metrics = json.loads(client.get("/metrics") or b"{}")
                requests = json.loads(client.get("/api/requests") or b"{}")
                self.rows.append({"server": server.label, **result, "metrics": metrics, **requests})
                self.save()

        own_copy = Path(shutil.copy(learnt, self.scratch)) if learnt else None
        command = self.command(server, own_copy)
        self.commands[server.label] = shlex.join(command)
        if self.profile.ram_gib:
            make_cold(self.args.folder)
        os.sched_setaffinity(0, self.spare_cpus)
        try:
            with self.log_of(server.label) as path, path.open("w") as log:
                race(command, client, self.args.workloads, self.args.repeats, report, log)
        except BenchError as error:
            self.failures.append(str(error))
            say(f"{server.label} failed")
            return
        if self.profile.narrow and "narrow_card:" not in path.read_text(errors="replace"):
            self.warnings.append(f"{server.label} was not narrowed; this profile needs narrow-server")
        if self.crowd and self.crowd.poll() is not None:
            self.failures.append(f"{server.label}: crowd-link ended early, so PCIe was not crowded")

    def record(self, metrics: bool) -> str:
        left_out = () if metrics else ("metrics", "requests")
        record = {
            "profile": self.args.profile,
            "model": self.model(),
            "pcie_gb_per_s": self.link_rate,
            "crowded": self.crowd is not None,
            "commands": self.commands,
            "results": [{key: row[key] for key in row if key not in left_out} for row in self.rows],
            "warnings": self.warnings,
            "failures": self.failures,
        }
        return json.dumps(record, indent=1)

    def save(self) -> None:
        if self.args.save:
            (self.args.save / "results.json").write_text(self.record(metrics=True))

    def model(self) -> str:
        args = self.args
        name = args.sibling or f"{args.flavour}, seed {args.seed}, high ids {args.high_ids:g}"
        return f"{name} {args.size}".strip()

    def text(self) -> str:
        heading = f"{self.args.profile}; {self.model()}; {len(self.cpus)} CPUs; {self.link()}"
        notes = [f"Warning: {text}" for text in self.warnings] + [f"FAILED: {text}" for text in self.failures]
        return "\n".join([heading, "", table(self.rows), *notes])


def taskset(cpus: list[int]) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, cpus))]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("profile", choices=PROFILES)
    add(
        "--server",
        dest="servers",
        action="append",
        required=True,
        type=server_argument,
        metavar="'LABEL=[NAME=VALUE...] PROGRAM [FLAG...]'",
        help="once for each server; ratios are to the first",
    )
    add(
        "--workloads",
        nargs="+",
        type=workload_argument,
        metavar="WORKLOAD",
        help=f"by default chat 4k 16k agent, or 512 4096 16384 for a sibling. {WORKLOADS_HELP}",
    )
    add_timing_options(parser)
    add("--time-limit", type=int, default=0, help="seconds in all, after which it prints what it has")
    add("--flavour", choices=[*FLAVOURS, *FAMILIES], help="by default IQ2_XS for low-ram, and otherwise Q2_0")
    add("--seed", type=int, default=0)
    add("--high-ids", type=float, default=0.0, help="the share of ids above 65,535; 0.7 in Chinese")
    add("--sibling", choices=SHAPES, help="this model in place of the stand-in, with drafts off")
    add("--size", default="", help="for a small model, such as '--layers 4 --experts 32 --ple-rows 20000'")
    add("--folder", type=Path, help="for the model; by default strata-bench in /dev/shm, or /tmp for low-ram")
    add("--crowd-link", metavar="PROGRAM|off", help="by default the crowd-link beside a server")
    add("--save", type=Path, metavar="FOLDER", help="for LABEL.log, and results.json with each /metrics")
    add("--json", action="store_true", help="print JSON in place of the table")
    return parser


def parse_arguments() -> argparse.Namespace:
    parser = make_parser()
    ours, flags = split_arguments()
    args = parser.parse_args(ours, argparse.Namespace(flags=flags))
    profile = PROFILES[args.profile]
    args.flavour = args.flavour or profile.flavour
    args.folder = (args.folder or Path("/tmp" if profile.ram_gib else "/dev/shm", "strata-bench")).resolve()
    usual = ["512", "4096", "16384"] if args.sibling else ["chat", "4k", "16k", "agent"]
    args.workloads = args.workloads or usual
    if len({server.label for server in args.servers}) < len(args.servers):
        parser.error("each server needs a label of its own")
    if args.sibling and (profile.learnt_tokens or WORKLOADS.keys() & args.workloads):
        parser.error("a sibling takes only prompt lengths as workloads, and cannot show low-ram")
    if not profile.crowded or args.crowd_link == "off":
        args.crowd_link = None
        return args
    beside = [Path(server.program).absolute().with_name("crowd-link") for server in args.servers]
    args.crowd_link = next(
        filter(shutil.which, [args.crowd_link] if args.crowd_link else map(str, beside)), None
    )
    if not args.crowd_link:
        parser.error("crowd-link is missing; build that target, or give --crowd-link its path or off")
    return args


def main() -> None:
    args = parse_arguments()
    unwind_on_signals(args.time_limit)
    with tempfile.TemporaryDirectory(prefix="strata-bench-") as scratch:
        bench = Bench(args, Path(scratch))
        try:
            bench.run()
        except (BenchError, OSError, SystemExit) as error:
            bench.failures.append(str(error))
        finally:
            bench.save()
            print(bench.record(metrics=False) if args.json else bench.text())
    sys.exit(bool(bench.failures))


if __name__ == "__main__":
    main()
