"""Each price is worked out beside its case, and read from AWS's own fields."""

import pytest

from podlight.config.glue import GluePrices
from podlight.model.glue import ReportedGlueRun
from podlight.tracker.glue.pricing import price_glue_run

SHELL, OLD = {"MaxCapacity": 0.0625}, {"GlueVersion": "1.0"}
CASES = {
    # name: job type, seconds, fields, cost
    "10 DPUs for 15 min": ("glueetl", 900, {}, 1.10),  # 2.5 DPU-hours at 0.44
    "G.2X": ("glueetl", 1800, {"WorkerType": "G.2X"}, 4.40),  # 10 DPU-hours
    "G.16X": ("glueetl", 360, {"WorkerType": "G.16X"}, 7.04),  # 16 DPU-hours
    "Graviton": ("glueetl", 360, {"WorkerType": "G.4X.GRAVITON"}, 1.76),  # 4 DPU-hours
    "G.025X": ("gluestreaming", 7200, {"WorkerType": "G.025X"}, 2.20),  # 5 DPU-hours
    "Standard": ("glueetl", 3600, {"WorkerType": "Standard"}, 4.40),
    "sized in DPUs": ("glueetl", 3600, {"MaxCapacity": 5.0}, 2.20),
    "a later worker type": ("glueetl", 360, {"WorkerType": "Q.1", "MaxCapacity": 30.0}, 1.32),
    "R.2X": ("glueetl", 1800, {"WorkerType": "R.2X"}, 5.20),  # 10 DPU-hours at 0.52
    "Ray": ("glueray", 1800, {"WorkerType": "Z.2X"}, 4.40),
    "Flex": ("glueetl", 3600, {"ExecutionClass": "FLEX", "DPUSeconds": 18000.0}, 1.45),  # 5 at 0.29
    "Flex, not metered": ("glueetl", 3600, {"ExecutionClass": "FLEX"}, 2.90),
    "auto scaling": ("glueetl", 3600, {"WorkerType": "G.2X", "DPUSeconds": 7200.0}, 0.88),  # 2
    "Python shell": ("pythonshell", 3600, SHELL, 0.0275),  # A sixteenth of a DPU-hour
    "Python shell, 1 DPU": ("pythonshell", 1800, {"MaxCapacity": 1.0}, 0.22),
    "one minute at least": ("glueetl", 5, {"NumberOfWorkers": 60}, 0.44),  # 60 DPU-minutes
    "ten on Glue 1.0": ("glueetl", 5, {"NumberOfWorkers": 6, **OLD}, 0.44),
    "one for its Python shell": ("pythonshell", 5, {"MaxCapacity": 1.0, **OLD}, 0.44 / 60),
    "Glue 6": ("glueetl", 360, {"GlueVersion": "6.0"}, 0.308),
    "Glue auto": ("glueetl", 360, {"GlueVersion": "auto"}, 0.44),
    "no workers ever": ("glueetl", 0, {}, 0),
}


def test_each_kind_of_run_has_its_price(glue, track):
    exporter = track()
    for name, (kind, seconds, fields, _) in CASES.items():
        glue.add_job(name, kind)
        glue.add_run(name, seconds=seconds, wait=30, **fields)
    exporter.poll()
    runs = {run.job: run for run in exporter.runs()}
    assert {name: run.cost for name, run in runs.items()} == pytest.approx(
        {name: case[-1] for name, case in CASES.items()}
    )
    assert (runs["auto scaling"].mean_workers, runs["G.2X"].mean_workers) == (1, 10)
    assert {round(run.wait_seconds) for run in runs.values()} == {30}


def test_prices_and_minimums_can_be_set():
    run = ReportedGlueRun(
        job="j", run_id="r", state="FAILED", started_at=0, execution_seconds=1, max_capacity=2
    )
    assert price_glue_run(run, GluePrices(standard=3, minimum_seconds=1800), 0) == 3
