"""Sets out the results of several servers as one Markdown table."""

from collections import Counter

from race import Result

TIMED = {"decode_per_s": ",.1f", "prompt_per_s": ",", "first_token_s": ".2f"}
HEADS = ["Workload", "Server", "Decode", "Prefill", "First token, s", "Reply", "VRAM, MiB"]
HEADS += ["Window, ms (CPU, draft)", "Tokens", "Cache/ahead/PCIe/CPU, %"]


def markdown(lines: list[list[str]]) -> str:
    """Aligns the cells in columns. The first line is the heading."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in ruled)


def title(row: Result) -> str:
    sampling = [f"{key}={value}"[:24] for key, value in row.get("sampling", {}).items()]
    pause = [f"(pause {row['longest_pause_s']} s)"] if "longest_pause_s" in row else []
    return " ".join([row["workload"], *sampling, *pause])


def timed_cells(row: Result, first: Result) -> list[str]:
    return [
        f"{row[key]:{form}}" + (f" ({row[key] / first[key]:.2f}x)" if row is not first and first[key] else "")
        for key, form in TIMED.items()
    ]


def engine_cells(row: Result) -> list[str]:
    """Formats the server's own metrics for its recent decode steps."""
    engine: Result = next(iter(row.get("metrics", {}).get("engines", [])), {})
    if "step" not in engine:
        return ["", "", ""]
    step, picks = engine["step"], engine["picks"]
    return [
        f"{1e3 * step['seconds']:.1f} ({1e3 * step['cpu_experts']:.1f}, {1e3 * step['draft']:.1f})",
        f"{step['tokens']:.2f}",
        "/".join(f"{100 * picks[tier]:.0f}" for tier in ("cache", "prefetched", "pcie", "cpu")),
    ]


def table(rows: list[Result]) -> str:
    """Groups the rows by workload, with ratios to the first row of each group."""
    done: Counter[str] = Counter()
    groups: dict[int, list[Result]] = {}
    for row in rows:
        groups.setdefault(done[row["server"]], []).append(row)
        done[row["server"]] += 1
    lines = [HEADS]
    for group in groups.values():
        for row in group:
            reply = {True: "right", False: "WRONG", None: "unchecked"}[row["right"]]
            timed, vram = timed_cells(row, group[0]), f"{row['vram_mib']:,}"
            lines.append([title(row), row["server"], *timed, reply, vram, *engine_cells(row)])
    return markdown(lines)
