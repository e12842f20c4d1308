import msgspec

from podlight.model.facts.stacks import (
    MAX_PROFILE_BYTES,
    MAX_STACK_BYTES,
    FunctionTime,
    Profiled,
    StackFrame,
    StackSampled,
    ThreadStack,
    limit_size,
)


def test_a_stack_is_cut_to_its_limit_and_keeps_the_place_to_name():
    frames = tuple(StackFrame(f"f{number}" + "é" * 999, "x" * 999, number) for number in range(99))
    threads = (ThreadStack(frames, "y" * 999),) * 99
    stack = limit_size(StackSampled(started_at=1, sampled_at=2, reason="silent", threads=threads))
    assert len(msgspec.json.encode(stack)) <= MAX_STACK_BYTES
    assert stack.threads[0].frames[0].function.startswith("f0é")


def test_a_profile_is_cut_to_its_limit_and_keeps_the_function_that_grew_most():
    functions = tuple(
        FunctionTime(f"f{number}", "x" * 999, 1, 20 - number, 0, number) for number in range(20)
    )
    totals = {"started_at": 1, "sampled_at": 2, "seconds": 210, "cpu_seconds": 0}
    profile = limit_size(Profiled(**totals, functions=functions))
    assert len(msgspec.json.encode(profile)) <= MAX_PROFILE_BYTES
    assert [profile.functions[at].function for at in (0, 1, -1)] == ["f0", "f1", "f19"]
