"""Scores error grouping by pairs, on exceptions that real libraries raise now.

`--show first` prints that set's wrong groups. `--save` renews the sample that `make test` scores.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from math import comb
from pathlib import Path

from podlight.model.attempt import AttemptId
from podlight.model.cause import Cause
from podlight.model.error_groups import sign_failure
from tests.servers.databases import run_postgres

CORPUS = Path(__file__).with_name("errors_corpus")
SAMPLE = CORPUS / "sample.json"
LIBRARIES = ["psycopg[binary]", "requests", "boto3", "pandas"]


def sign_all(failures):
    """Each failure is another DAG's. A label's failures pass through one shared function."""
    for number, one in enumerate(failures):
        attempt = AttemptId(f"dag_{number}", "load", "r1", -1, 1)
        # All labels share it too, so that frames tell none apart.
        cause = Cause("exception", one["type"], one["message"], frames=("common.py:call",))
        yield one["label"], sign_failure("airflow", attempt, cause)


def score(failures):
    """Return the pairwise precision and recall."""
    pairs = [(label, signature.id) for label, signature in sign_all(failures)]
    right, labelled, grouped = (
        sum(comb(count, 2) for count in Counter(keys).values())
        for keys in (pairs, *zip(*pairs, strict=True))
    )
    return right / grouped, right / labelled


def show_mistakes(failures):
    by_label, by_group = defaultdict(set), defaultdict(set)
    for label, signature in sign_all(failures):
        by_label[label].add(signature.pattern)
        by_group[signature].add(label)
    for name, found in (*by_label.items(), *by_group.items()):
        if len(found) > 1:
            print(name, *sorted(found), sep="\n    ")


def provoke(seed):
    uv = Path(sys.executable).with_name("uv")
    with tempfile.TemporaryDirectory() as folder, run_postgres() as server:
        python = f"{folder}/bin/python"
        subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder], check=True)
        subprocess.run([uv, "pip", "install", "-q", "--python", python, *LIBRARIES], check=True)
        command = [python, CORPUS / "provoke.py", str(server.port), str(seed)]
        return json.loads(subprocess.check_output(command))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--show", choices=["first", "second"])
    parser.add_argument("--save", action="store_true")
    options = parser.parse_args()
    sets = provoke(options.seed)
    if options.save:
        SAMPLE.write_text(json.dumps(sets, separators=(",", ":")).replace("},{", "},\n{") + "\n")
    if options.show:
        show_mistakes(sets[options.show])
    for name, failures in sets.items():
        labels = len({one["label"] for one in failures})
        figures = "precision {:.3f}, recall {:.3f}".format(*score(failures))
        print(f"{name}: {len(failures)} exceptions of {labels} reasons: {figures}")
