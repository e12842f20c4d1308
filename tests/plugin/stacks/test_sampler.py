"""A task cannot tell that it is sampled. `make bench-stacks ARGS=stress` runs this for longer."""

import pytest

from tests.plugin.stacks.disturbances import CASES
from tests.plugin.stacks.running import disturb
from tests.support.airflow import find_python


def test_no_kind_of_work_is_disturbed():
    disturb(*CASES)


@pytest.mark.airflows
def test_gevent_is_not_disturbed():
    disturb("uses_gevent", python=find_python("2.11"), seconds=1)
