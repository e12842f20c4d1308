import pytest

from podlight.agent.usage.cgroups import CgroupReading, Cgroups, Throttling, find_pod_uid
from tests.agent.usage.nodes import LAYOUTS, MIB, WrittenNode


@pytest.mark.parametrize("version", [1, 2])
def test_both_versions_read_alike(tmp_path, version):
    node = WrittenNode(tmp_path, version)
    (tmp_path / "devices").write_text("Block devices:\n  8 sd\n253 device-mapper\n")

    reading = Cgroups(str(tmp_path), str(tmp_path)).read(node.group(node.add_pod()), ["base"])

    total = 2 if version == 2 else None
    throttling = Throttling(4, 10, 0.25)
    assert reading == CgroupReading(
        1.5, 100 * MIB, 300 * MIB, throttling, total, 11, 22, {"base": 2}
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pod_is_found_in_each_layout(tmp_path, layout):
    node = WrittenNode(tmp_path, layout=layout)
    uid = node.add_pod()

    assert node.group(uid).rpartition("/")[0] in Cgroups(str(tmp_path), "/proc").find_parents()
    assert find_pod_uid(f"0::/{node.group(uid)}/cri-containerd-1a.scope\n") == uid


@pytest.mark.parametrize("version", [1, 2])
def test_a_group_that_is_gone_reads_as_unknown_not_zero(tmp_path, version):
    WrittenNode(tmp_path, version)

    reading = Cgroups(str(tmp_path), "/proc").read("kubepods/gone", ["base"])

    assert reading == CgroupReading(container_oom_kills={"base": None})
