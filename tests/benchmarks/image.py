"""The interpreter that a measured `podlight` process runs on."""

import os
import subprocess
import sys
from pathlib import Path

PYTHON = os.environ.get("IMAGE_PYTHON", sys.executable)
"""`make` sets it to an environment with the image's Python and packages."""


def compile_source():
    """Compile Podlight's bytecode, as any install has it."""
    source = Path(__file__).parents[2] / "collector"
    subprocess.run([PYTHON, "-m", "compileall", "-q", source], check=True)
