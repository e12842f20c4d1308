"""Draws the README's picture of the report, from seeded data: `make report-picture`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from podlight.tracker.report.rendering import render_html
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON
from tests.tracker.helpers import ask_report
from tests.tracker.seeding import COMPANY_INSTALLS, HOUR, WEEK, seed_company

MONDAY = NOON + 36 * HOUR
_QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars"
)


def photograph(page, picture, width, height):
    if not (chromium := shutil.which("chromium")):
        sys.exit("chromium is not on the PATH")
    with tempfile.TemporaryDirectory() as profile:
        options = [*_QUIET.split(), *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        options += [f"--user-data-dir={profile}", f"--window-size={width},{height}"]
        command = [chromium, *options, f"--screenshot={picture}", page.as_uri()]
        subprocess.run(command, check=True, capture_output=True, timeout=180)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_process = InProcessExporter(
            folder, installs=COMPANY_INSTALLS, cluster="example (seeded data)"
        )
        in_process.now = MONDAY - 2 * WEEK
        with in_process:
            seed_company(in_process, in_process.now, MONDAY)
            in_process.now = MONDAY
            (page := folder / "report.html").write_text(
                render_html(ask_report(in_process)), "utf-8"
            )
        photograph(page, Path("docs/images/report.png").resolve(), 780, 900)


if __name__ == "__main__":
    main()
