import subprocess
import sys

COMPONENT = """
import sys, types
from podlight_airflow import hooks
hooks.HELLO_SECONDS = 0.01
hooks.handles_tasks = lambda: {recognised}
module = types.ModuleType("scheduler_command")
module.scheduler = sys.stdin.read
hooks.attach_command(module)
module.scheduler()
"""


def start(recognised):
    command = [sys.executable, "-c", COMPONENT.format(recognised=recognised)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_a_component_announces_itself_again_and_again():
    with start(recognised=True) as process:
        lines = [process.stdout.readline() for _ in range(3)]
        process.communicate()
    assert lines == [b"@podlight1 hello null\tscheduler\n"] * 3


def test_a_component_whose_tasks_would_not_be_masked_says_nothing():
    with start(recognised=False) as process:
        assert process.communicate()[0] == b""
    assert process.returncode == 0
