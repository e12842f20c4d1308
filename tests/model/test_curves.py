from hypothesis import given, settings
from hypothesis import strategies as st

from podlight.model.facts.curves import MAX_POINTS, CurveBuilder

MIB = 1 << 20


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.tuples(st.integers(2, 500), st.integers(1, 9000)), min_size=3, max_size=150))
def test_every_peak_is_kept_at_its_time_in_a_fixed_number_of_points(samples):
    builder, seconds, timed = CurveBuilder(0), 0, []
    for pause, mib in samples:
        builder.add(seconds := seconds + pause, mib * MIB)
        timed.append((seconds, mib))
    curves = builder.build()

    assert len(curves.memory_mib) <= MAX_POINTS
    assert max(curves.memory_mib) == max(mib for _, mib in samples)
    assert all(curves.memory_mib[int(at / curves.step_seconds)] >= mib for at, mib in timed)


def test_a_short_task_has_no_curves_and_an_unused_series_is_left_out():
    builder = CurveBuilder(0)
    for seconds in (0, 2):
        builder.add(seconds, MIB, 0.25, 0)
    assert builder.build() is None
    builder.add(4, 3 * MIB, 1, 0)
    curves = builder.build()
    assert (curves.memory_mib, curves.millicores) == ((1, 1, 3), (250, 250, 1000))
    assert curves.connections == ()
