"""Views a log of numbered lines twice, in a process of its own, and prints what that took."""

import json
import re
import sys
from pathlib import Path

import msgspec

from podlight.config.settings import Settings
from podlight.model.attempt import AttemptId
from podlight_airflow.logview import cache
from podlight_airflow.logview.target import LogTarget
from podlight_airflow.logview.view import LogView


def read_peak_mib():
    # Unlike getrusage, this does not start from the peak of the parent process.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(stores, start):
    cache.IDLE_TIMEOUT_SECONDS = cache.TOTAL_TIMEOUT_SECONDS = cache.LIFETIME_SECONDS = 600
    view = LogView(msgspec.json.decode(stores, type=Settings), "airflow")
    attempt = AttemptId("etl", "load", "manual__2027-01-02T12:00:00+00:00", -1, 1)
    target = LogTarget("default", "airflow", attempt, int(start), ended=None, is_live=True)
    baseline, in_order = read_peak_mib(), []
    for _ in range(2):
        page = view.read(target, {})
        assert not page.warnings, page.warnings
        count = 0
        for count, record in enumerate(page.records, 1):
            assert record["event"] == str(count - 1)
        in_order.append(count)
    growth = read_peak_mib() - baseline
    print(json.dumps({"in_order": in_order, "growth_mib": growth}))


if __name__ == "__main__":
    main(*sys.argv[1:])
