from podlight.model.metrics import Metric, Table
from podlight.net.exposition import MemoryCounters, render

PLAIN = Metric("plain", "gauge", "One\nor two.", ("install",))
SPLIT = Metric("split_total", "counter", "By state.", ("install", "state"))
SPREAD = Metric("spread", "histogram", "By phase.", ("install", "phase"), (1, 2.5))
METRICS = {one.name: one for one in (PLAIN, SPLIT, SPREAD)}


def test_a_table_is_served_as_its_samples_would_be():
    cells = {("plain",): 1.5, ("split_total", 'a"b'): 2, ("spread", "boot"): (1, 0, 2, 9.5)}
    rows = [(("one",), cells), (("t\\w\no",), cells), (("empty",), {})]
    samples = [
        (METRICS[name], (*shared, *rest), value)
        for shared, row in rows
        for (name, *rest), value in row.items()
    ]
    text = render([Table(METRICS, rows)], {"cluster": "c"})
    assert text == render(samples, {"cluster": "c"})
    assert rb'split_total{cluster="c",install="t\\w\no",state="a\"b"} 2' in text
    assert b'spread_bucket{cluster="c",install="one",phase="boot",le="+Inf"} 3\n' in text


def test_dropping_an_install_keeps_other_series_even_with_the_same_value_in_another_label():
    counters = MemoryCounters()
    counters.add(SPLIT, ("old", "failed"))
    counters.add(PLAIN, ("old",))
    counters.add(SPLIT, ("new", "old"), 0)
    counters.add(SPLIT, ("new", "old"), 2)
    counters.drop_series("install", "old")
    assert counters.samples() == [(SPLIT, ("new", "old"), 2)]
