import json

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
