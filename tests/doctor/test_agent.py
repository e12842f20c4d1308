import os
from pathlib import Path

import pytest

from podlight.config.sampling import Sampling
from podlight.doctor.agent import check_logs, check_sampling
from tests.agent.usage.nodes import WrittenNode
from tests.doctor.support import make_settings
from tests.servers.kube_api import make_pod
from tests.support.node import PodLog


def check(logs_dir, **settings):
    return check_logs(make_settings(agent={"logs_dir": str(logs_dir)}, **settings))


def test_readable_logs_are_counted(tmp_path):
    for name in "ab":
        PodLog(tmp_path, make_pod(name)).rotate()
    assert check(tmp_path)[1:3] == ("ok", f"2 container logs in {tmp_path} can be read")


def test_a_missing_folder_fails_and_an_empty_one_warns(tmp_path):
    assert [check(path).status for path in (tmp_path / "absent", tmp_path)] == ["failed", "warning"]


def test_a_node_without_an_installs_pod_warns(tmp_path):
    PodLog(tmp_path, make_pod("a", "other"))
    assert "add their install" in check(tmp_path, only_installs=["pay"]).remedy


def test_the_links_that_docker_leaves_fail(tmp_path):
    path = PodLog(tmp_path, make_pod("a")).path
    path.unlink()
    path.symlink_to(tmp_path / "docker/containers/a-json.log")
    assert "containerd" in check(tmp_path).remedy


@pytest.mark.parametrize(
    ("closed", "mode", "remedy"),
    [("path", 0, "group"), ("folder", 0, "group"), ("path", 0o600, "conmon")],
)
def test_a_log_that_this_user_may_not_read_fails(tmp_path, monkeypatch, closed, mode, remedy):
    getattr(PodLog(tmp_path, make_pod("a")), closed).chmod(mode)
    if mode and os.geteuid():  # Only root can make a file that is another user's.
        monkeypatch.setattr(Path, "open", lambda path, _: deny(path))
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Root may read anything.
    try:
        finding = check(".")
    finally:
        os.seteuid(user)
    assert (finding.status, "Permission denied" in finding.detail) == ("failed", True)
    assert remedy in finding.remedy


def deny(path):
    raise PermissionError(13, "Permission denied", str(path))


def sample(root):
    settings = Sampling(cgroup_dir=str(root), proc_dir=str(root / "proc"))
    return {finding.check: finding.status for finding in check_sampling(settings)}


@pytest.mark.parametrize("version", [1, 2])
def test_a_nodes_cgroups_and_processes_pass(tmp_path, version):
    WrittenNode(tmp_path, version).add_pod()
    (tmp_path / "proc/1/net").mkdir(parents=True)
    (tmp_path / "proc/1/net/dev").touch()
    assert sample(tmp_path) == {"cgroups": "ok", "sockets": "ok"}


def test_folders_that_are_not_the_nodes_fail(tmp_path):
    assert sample(tmp_path) == {"cgroups": "failed", "sockets": "failed"}


def test_a_missing_controller_fails(tmp_path):
    WrittenNode(tmp_path, version=1).add_pod()
    (tmp_path / "cpuacct").rename(tmp_path / "unmounted")
    assert sample(tmp_path)["cgroups"] == "failed"
