import json
import threading

import pytest

from podlight.config.base import Endpoint
from podlight.kube.api import find_api
from podlight.kube.pod import Pod
from podlight.kube.watch import Changed, Listed, Watch
from podlight.model.errors import PodlightError
from tests.servers.kube_api import KubeApi, make_pod
from tests.support.waiting import wait_for


@pytest.fixture
def api():
    with KubeApi() as api:
        yield api


@pytest.fixture
def watch(api):
    events = []
    watch = Watch(Endpoint(url=api.url), "/api/v1/pods", Pod, {}, events.append)

    def start():
        watch.start()
        wait_for(lambda: watch.healthy)
        return events

    yield start
    watch.stop()


def names(events):
    return [event.item.metadata.name for event in events if isinstance(event, Changed)]


def test_a_list_is_followed_through_its_pages(api, watch):
    for number in range(600):
        api.put(make_pod(f"pod-{number}"))
    events = watch()
    assert len(set(names(events))) == len(events[-1].uids) == 600


def test_a_bookmark_or_an_unreadable_object_does_not_end_the_watch(api, watch):
    events = watch()
    api.bookmark()
    api.put(make_pod("odd") | {"status": {"phase": 7}})
    api.put(make_pod("next"))
    wait_for(lambda: names(events) == ["next"])
    assert api.watches == 1


def test_a_deletion_during_an_expired_watch_shows_in_the_next_list(api, watch):
    api.put(pod := make_pod("gone"))
    events = watch()
    api.down = True
    api.delete(pod)
    api.expire()
    api.down = False
    wait_for(lambda: events[-1] == Listed(frozenset()))


def test_an_object_that_cannot_be_handled_costs_only_itself(api):
    seen = []

    def report(event):
        if names([event]) == ["odd"]:
            raise OverflowError
        seen.append(event)

    for name in ("odd", "listed"):
        api.put(make_pod(name))
    watch = Watch(Endpoint(url=api.url), "/api/v1/pods", Pod, {}, report)
    watch.start()
    wait_for(lambda: watch.healthy)
    for name in ("odd", "watched"):
        api.put(make_pod(name))
    wait_for(lambda: names(seen) == ["listed", "watched"])
    watch.stop()
    assert (watch.skipped, api.watches, len(seen[1].uids)) == (2, 1, 2)


def test_a_nodes_pods_are_listed_from_the_apis_cache_and_never_from_an_older_state(api):
    api.put(make_pod("one"))
    selectors = {"fieldSelector": "spec.nodeName=node-1"}
    watch = Watch(Endpoint(url=api.url), "/api/v1/pods", Pod, selectors, lambda _: None)
    watch.start()
    wait_for(lambda: watch.healthy)
    api.expire()
    wait_for(lambda: len(api.lists) == 2)
    watch.stop()
    assert [query["resourceVersion"] for query in api.lists] == ["0", "1"]


@pytest.mark.parametrize(("code", "lists"), [(410, 12), (500, 1)])
def test_watch_errors_are_retried_ever_more_slowly(api, code, lists):
    pauses = []

    class Stopped(threading.Event):
        def wait(self, seconds):
            pauses.append(seconds)
            return len(pauses) > 12

    api.watch_error = code
    watch = Watch(Endpoint(url=api.url), "/api/v1/pods", Pod, {}, lambda _: None)
    watch._stopped = Stopped()
    watch.start()
    wait_for(lambda: len(pauses) > 12)
    assert pauses[1] < 1 < 10 < pauses[-1] <= 30
    assert (len(api.lists), watch.healthy) == (lists, False)


def test_a_kubeconfig_gives_the_address_and_the_token(tmp_path, monkeypatch):
    kubeconfig = {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "only", "user": {"token": "abc"}}],
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    endpoint = find_api(True)
    assert (endpoint.url, endpoint.token) == ("https://127.0.0.1:1", "abc")


def test_a_missing_kubeconfig_names_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    with pytest.raises(PodlightError, match="kubernetes: false"):
        find_api(True)
