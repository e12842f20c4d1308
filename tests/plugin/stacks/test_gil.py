import pytest

from podlight_airflow.stacks.gil import ThreadCounters, stands_still

NATIVE_CALL = ThreadCounters(0.02, 0, False)
ASLEEP = ThreadCounters(0, 0, True)
PREEMPTED = ThreadCounters(0, 0, False)
WAITER = ThreadCounters(0.0001, 4, True)
TAKING_TURNS = ThreadCounters(0.01, 2, False)


@pytest.mark.parametrize(
    ("threads", "as_a_rule", "if_urgent"),
    [
        ([NATIVE_CALL, ASLEEP], True, True),
        ([ASLEEP], True, True),
        ([NATIVE_CALL, WAITER], False, True),
        ([PREEMPTED], False, False),
        ([NATIVE_CALL, PREEMPTED], False, False),
        ([TAKING_TURNS, ThreadCounters(0.011, 2, False)], False, False),
    ],
)
def test_a_dump_is_allowed_only_while_no_python_code_can_run(threads, as_a_rule, if_urgent):
    assert (stands_still(threads, False), stands_still(threads, True)) == (as_a_rule, if_urgent)
