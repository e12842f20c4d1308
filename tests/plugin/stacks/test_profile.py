from podlight_airflow.stacks.buffer import StackSample, ThreadSample
from podlight_airflow.stacks.profile import ProfileBuilder

MIB = 1 << 20
READ = ("/venv/lib/python3.11/site-packages/pandas/io/parquet.py", "read_parquet", 9)


def sample(at, function, cpu=0, mib=0, inner=(), others=()):
    frames = (*inner, ("/dags/etl.py", function, 7), ("/dags/etl.py", "main", 1))
    return StackSample(at, at + 1, cpu, mib * MIB, [ThreadSample(1, 1, 0, frames), *others])


def build(*samples):
    builder = ProfileBuilder()
    for one in samples:
        builder.add(one)
    return {one.function: one for one in builder.build(0, 0).functions}


def test_a_call_that_keeps_the_gil_gets_the_time_in_which_no_sample_could_be_taken():
    found = build(sample(0, "wait"), sample(1, "wait"), sample(11, "load", 10, 300, [READ]))
    assert (found["wait"].seconds, found["load"].seconds) == (1.5, 9.5)
    load = found["load"]
    assert (load.cpu_seconds, load.grown_bytes) == (9.5, 300 * MIB)
    assert (load.calling, load.callers) == ("pandas.read_parquet", ("main",))


def test_a_method_has_one_entry_though_a_dump_leaves_out_its_class():
    found = build(sample(0, "run"), sample(5, "run"), sample(6, "Loader.run"))
    assert {name: one.seconds for name, one in found.items()} == {"Loader.run": 6}


def test_a_working_thread_gets_the_time_of_the_main_thread_that_waits_for_it():
    worker = ThreadSample(2, 2, 1, (("/dags/etl.py", "work", 3),))
    assert [*build(*(sample(at, "join", at, others=[worker]) for at in range(3)))] == ["work"]
