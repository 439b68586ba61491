"""Runs every test_*.py beside it: run.py SCRIPTED_SERVER [unittest's options]."""

from pathlib import Path

from browser import harness


def load_tests(loader, _tests, _pattern):
    return loader.discover(str(Path(__file__).parent))


if __name__ == "__main__":
    harness.main()
