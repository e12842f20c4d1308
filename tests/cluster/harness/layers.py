"""The file systems of the test images, made from this machine's Python."""

import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.cluster.harness.layout import BIN, REPO

ENVIRONMENT = "/opt/podlight"
_PINS = os.environ.get("AIRFLOW_PINS")
PYTHON = (Path(_PINS).with_name("bin") / "python" if _PINS else Path(sys.executable)).resolve()
"""Another version of Airflow brings the Python of its own environment."""
_UV = Path(sys.executable).with_name("uv")
_UNUSED = {"site-packages", "test", "idlelib", "tkinter", "ensurepip", "lib2to3", "turtledemo"}
_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nairflow:x:50000:0::/tmp:/bin/sh\n",
    "etc/group": "root:x:0:\n",
    "etc/nsswitch.conf": "hosts: files dns\n",
}


def _as_root(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode |= 0o555 if member.isdir() or member.mode & 0o100 else 0o444
    member.mtime = int(member.mtime)
    return member


def _add_made(tar, name, mode, kind=tarfile.REGTYPE, text="", target=""):
    member = tarfile.TarInfo(name)
    member.mode, member.type, member.size, member.linkname = mode, kind, len(text), target
    tar.addfile(member, io.BytesIO(text.encode()))


def _add_libraries(tar, binaries, home):
    """What *binaries* load from outside *home*, where the loader will look for it."""
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    for library in sorted(set(map(os.path.normpath, re.findall(r"(/\S+) \(0x", listing)))):
        if not library.startswith(str(home)):
            tar.add(Path(library).resolve(), library, filter=_as_root)
            # The image has no ld.so.cache, through which this machine may have found it.
            _add_made(tar, f"usr/lib/{Path(library).name}", 0o777, tarfile.SYMTYPE, target=library)


def write_pause(tar):
    tar.add((BIN / "catatonit").resolve(), "pause", filter=_as_root)


def write_shell(tar):
    tar.add((BIN / "busybox").resolve(), "bin/busybox", filter=_as_root)
    for name in subprocess.check_output([BIN / "busybox", "--list"], text=True).split():
        if name != "busybox":
            _add_made(tar, f"bin/{name}", 0o777, tarfile.SYMTYPE, target="busybox")
    _add_made(tar, "tmp", 0o1777, tarfile.DIRTYPE)
    for name, text in _FILES.items():
        _add_made(tar, name, 0o644, text=text)


def write_python(tar):
    def used(member):
        name = Path(member.name).name
        unused = name in _UNUSED or name.startswith("config-") or ".opt-" in name
        return None if unused else _as_root(member)

    ask = "import sysconfig; print(sysconfig.get_path('stdlib'), end='')"
    library = Path(subprocess.check_output([PYTHON, "-c", ask], text=True)).resolve()
    tar.add(PYTHON, filter=_as_root)
    tar.add(library, filter=used)
    _add_libraries(tar, [PYTHON, *library.glob("lib-dynload/*.so")], library)


def write_packages(tar, *requirements):
    """A virtual environment at `ENVIRONMENT`. A later layer adds to an earlier one's."""
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "environment")
        _uv("venv", "--python", PYTHON, home)
        _uv("pip", "install", "--python", home, "--compile-bytecode", *requirements)
        for script in (home / "bin").iterdir():
            if not script.is_symlink() and (text := script.read_bytes()).startswith(b"#!"):
                script.write_bytes(text.replace(bytes(home), ENVIRONMENT.encode()))
        tar.add(home, ENVIRONMENT, filter=_as_root)
        _add_libraries(tar, home.rglob("*.so"), home)


def write_spark(tar, entry_point, *requirements):
    """Spark from the pyspark package, with this machine's Java and the Bash that it starts from."""
    write_packages(tar, "--no-deps", *requirements)
    java, bash = (Path(shutil.which(name)).resolve() for name in ("java", "bash"))
    home = java.parents[1]
    for file in sorted(home.rglob("*")):
        if file.is_file() and file.relative_to(home).parts[0] in ("bin", "conf", "lib"):
            tar.add(file.resolve(), f"opt/java/{file.relative_to(home)}", filter=_as_root)
    tar.add(bash, "bin/bash", filter=_as_root)
    _add_libraries(tar, [bash, *home.glob("lib/server/*.so"), *home.glob("lib/libzip.so")], home)
    _add_made(tar, "usr/bin/env", 0o777, tarfile.SYMTYPE, target="/bin/busybox")
    _add_made(tar, "opt/entrypoint.sh", 0o755, text=entry_point)


def write_podlight(tar):
    with tempfile.TemporaryDirectory() as scratch:
        _uv("build", "--wheel", "--no-build-isolation", "--out-dir", scratch)
        write_packages(tar, "--no-deps", *Path(scratch).glob("*.whl"))


def _uv(*arguments):
    subprocess.run([_UV, "--quiet", *arguments], cwd=REPO, check=True)
