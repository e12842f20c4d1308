"""Runs the real sampler, and lets a test wait for its reports."""

import queue
from contextlib import contextmanager

from podlight.agent.usage.sampler import Sampler
from podlight.config.sampling import Sampling
from podlight.model.metrics import usage as metrics
from tests.support.waiting import wait_for


class RunningSampler(Sampler):
    def __init__(self, settings):
        self.reports = queue.Queue()
        super().__init__(settings, lambda uid, usage: self.reports.put((uid, usage)))

    def value(self, metric, *labels):
        return next(value for *key, value in self.samples() if key == [metric, labels])

    def next_report(self, uid, accept=lambda usage: True):
        while True:
            whose, usage = self.reports.get(timeout=60)
            if whose == uid and accept(usage):
                return usage

    def follow(self, uid):
        count = self.value(metrics.SAMPLED_PODS)
        self.track(uid)
        wait_for(lambda: self.value(metrics.SAMPLED_PODS) > count, "the pod to be sampled")


@contextmanager
def run_sampler(root, readable=True, **settings):
    settings = {"interval_seconds": 0.05, "budget_millicores": 1000, **settings}
    sampler = RunningSampler(Sampling(cgroup_dir=str(root), **settings))
    sampler.start()
    try:
        wait_for(lambda: sampler.value(metrics.SAMPLING_CPU), "the first round")
        assert sampler.value(metrics.CGROUPS_READABLE) == readable
        yield sampler
    finally:
        sampler.stop()
