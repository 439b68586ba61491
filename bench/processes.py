"""Child processes that never outlive the block that started them."""

import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

STOP_SECONDS = 30


class BenchError(Exception):
    """A step failed. The message is for the user."""


@contextmanager
def running(
    command: Sequence[str], stdout: IO[str] | int = sys.stderr, stderr: IO[str] = sys.stderr
) -> Iterator[subprocess.Popen[bytes]]:
    """At the end of the block the process is asked to stop. After an error, it is killed at once."""
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
    except OSError as error:
        raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error
    try:
        yield process
        process.terminate()
        wait_for(process, STOP_SECONDS, "stopping")
    finally:
        process.kill()
        process.wait()


def wait_for(process: subprocess.Popen[bytes], seconds: float, step: str) -> int:
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        raise BenchError(f"{step} took more than {seconds:g} s") from None


def unwind_on_signals(time_limit: int = 0) -> None:
    """Exits on a stop signal or after `time_limit` seconds, unwinding every `running` block."""

    def leave(number: int, _frame: object) -> None:
        sys.exit("the time limit has passed" if number == signal.SIGALRM else "stopped by a signal")

    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM:
        signal.signal(number, leave)
    signal.alarm(time_limit)
