"""Runs each target under Atheris, a coverage-guided fuzzer. A failing input is left in a file."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["podlight"]):
    from tests.fuzz.targets import TARGETS, TOKENS


def fuzz(name, seconds):
    check, examples = TARGETS[name]
    folder = Path(tempfile.gettempdir(), "podlight-fuzz", name)
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, data in enumerate([*examples, *TOKENS]):
        (corpus / f"example-{number}").write_bytes(data)
    options = [f"-max_total_time={seconds}", f"-artifact_prefix={folder}/", "-timeout=20"]
    atheris.Setup(
        [sys.argv[0], *options, "-verbosity=0", "-print_final_stats=1", str(corpus)], check
    )
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", choices=TARGETS, help="default: each in turn")
    if target := parser.parse_args().target:
        return fuzz(target, int(os.environ.get("FUZZ_SECONDS") or 60))
    # The fuzzer ends its process, so each target gets its own.
    failed = [
        name for name in TARGETS if subprocess.call([sys.executable, "-m", __spec__.name, name])
    ]
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
