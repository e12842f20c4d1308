import os

from podlight_airflow.stacks import usage
from podlight_airflow.stacks.usage import CgroupMemory


def test_cgroup_v2_gives_the_least_limit_and_leaves_out_the_page_cache(tmp_path, monkeypatch):
    files = {
        "pod/task/memory.max": "max\n",
        "pod/memory.max": "1000\n",
        "pod/memory.current": "990\n",
        "pod/memory.stat": "anon 280\nfile 700\ninactive_file 600\nactive_file 100\n",
        "memory.max": "5000\n",
    }
    (tmp_path / "pod/task").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    read = usage._read
    monkeypatch.setattr(
        usage, "_read", lambda path: b"0::/pod/task\n" if isinstance(path, str) else read(path)
    )
    memory = CgroupMemory.find(os.getpid(), tmp_path)
    assert (memory.limit, memory.read()) == (1000, 290)
    memory.close()
