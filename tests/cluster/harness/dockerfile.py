"""Builds the Dockerfile with buildah. Usage: FOLDER [BASE_IMAGE]

Without a base image it makes one of the files that `install-tools.sh base` has gathered.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from tests.cluster.harness.layout import CHART, REPO, TOOLS, VERSION

_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def _buildah(*arguments):
    """Run it with a store of its own, and in a mount namespace, so that no mount outlives it."""
    store = [f"--root={TOOLS}/buildah/root", f"--runroot={TOOLS}/buildah/run"]
    command = [
        "unshare",
        "--mount",
        "buildah",
        "--log-level=error",
        *store,
        "--storage-driver=overlay",
        *arguments,
    ]
    return subprocess.check_output(command, text=True).strip()


def _commit_base():
    """Return the local base's name. It is committed again only when its files have been renewed."""
    renewed = str((TOOLS / "base.installed").stat().st_mtime_ns)
    name = f"localhost/base:{hashlib.sha256(renewed.encode()).hexdigest()[:12]}"
    if name not in _buildah("images", "--format={{.Name}}:{{.Tag}}").split():
        container = _buildah("from", "scratch")
        _buildah("copy", "--quiet", container, TOOLS / "base", "/")
        _buildah("config", "--env=PATH=/usr/local/bin:/usr/bin:/bin", container)
        _buildah("commit", "--quiet", "--rm", container, name)
    return name


def build(archive, base=""):
    """Write the image `podlight:VERSION` to *archive*, as `docker save` would."""
    name = f"docker.io/library/podlight:{VERSION}"
    options = [f"--build-arg=BASE_IMAGE={base or _commit_base()}", "--isolation=chroot"]
    # Debian 13's buildah would raise these limits, and fail where even root may not.
    options += ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]
    # The build reaches PyPI as this machine does.
    options += [f"--volume={_CERTIFICATES}:/run/certificates.crt:ro"]
    options += ["--build-arg=SSL_CERT_FILE=/run/certificates.crt"]
    options += [
        f"--build-arg={one}" for one in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX") if one in os.environ
    ]
    options += [f"--file={CHART}/Dockerfile", f"--tag={name}"]
    _buildah("build", "--quiet", "--layers", "--force-rm", *options, REPO)
    archive.unlink(missing_ok=True)
    _buildah("push", "--quiet", name, f"docker-archive:{archive}:{name}")


if __name__ == "__main__":
    folder, *base = sys.argv[1:]
    build(Path(folder, f"podlight-{VERSION}-image.tar"), *base)
