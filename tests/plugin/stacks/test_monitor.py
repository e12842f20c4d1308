"""What a parent reports of a sampled process that is killed or nears its memory limit."""

import signal

from tests.plugin.stacks.running import SILENT, start_cases


def name_first(stack):
    return stack.threads[0].frames[0].function


def test_the_stack_leaves_before_memory_reaches_the_limit():
    def find_warning():
        grown = (one for one in task.stacks if one.reason == "memory" and one.grew_from_bytes)
        return next((one for one in grown if name_first(one) == "hold_much"), None)

    with start_cases("on_sleep", "hold_much", LIMIT_MIB="400", **SILENT) as task:
        task.wait_for_line("Idle in `on_sleep`")
        task.signal_task()
        stack = task.wait_for(find_warning)
    assert stack.grew_from_bytes < stack.memory_bytes < stack.memory_limit_bytes == 400 << 20


def test_a_killed_task_leaves_its_last_stack():
    with start_cases("on_lock", **SILENT) as task:
        task.wait_for_line("Idle in `on_lock`")
        task.signal_task(signal.SIGKILL)
        silent, *_, last = task.finish().stacks
    assert (last.reason, name_first(last)) == ("killed", "on_lock")
    assert (last.waiting_on, last.silent_since) == ("lock", silent.silent_since)
    assert silent.silent_since < silent.sampled_at < last.sampled_at


def test_a_crash_that_no_sample_saw_names_its_function():
    with start_cases("crash") as task:
        [last] = task.finish().stacks
    assert (last.reason, name_first(last)) == ("crash", "crash")


def test_a_call_that_keeps_the_gil_right_after_a_fork_is_named():
    with start_cases("fork_and_hold_gil", **SILENT) as task:
        assert task.wait_for_line(r"Idle in `fork_and_hold_gil` .stack_cases.py:\d+.")


def test_a_silence_is_printed_once_and_output_ends_it():
    with start_cases("on_sleep", "on_lock", **SILENT) as task:
        task.wait_for_line("Idle in `on_sleep`")
        seen = len(task.stacks)
        task.wait_for(lambda: len(task.stacks) >= seen + 2)
        task.signal_task()
        task.wait_for(lambda: [one for one in task.stacks[seen:] if one.silent_since is None])
    assert sum("Idle in `on_sleep`" in line for line in task.printed.events()) == 1


def test_a_brief_task_sends_nothing():
    with start_cases() as task:
        assert (task.finish().stacks, task.profiles) == ([], [])
