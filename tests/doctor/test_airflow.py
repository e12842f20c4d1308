"""The command in real Airflow environments. The other versions' have only the base install."""

import pytest

from podlight.config.stores import Loki
from tests.doctor.support import list_statuses, run_doctor
from tests.stores.sample import write
from tests.support.airflow import OTHER_VERSIONS, find_python
from tests.support.waiting import free_port

pytestmark = pytest.mark.airflows


@pytest.fixture
def ask(tmp_path):
    def ask(version, **env):
        env = {"AIRFLOW_HOME": str(tmp_path), "PODLIGHT_INSTALL": "airflow", **env}
        code, findings = run_doctor(python=find_python(version), env=env)
        return code, {finding["check"]: finding for finding in findings}

    return ask


@pytest.mark.parametrize("version", [*OTHER_VERSIONS, None])
def test_a_sound_image_passes(ask, loki, version):
    write(Loki(url=loki.url), ["hello"])
    forward = loki.url.removeprefix("http://")
    code, findings = ask(version, PODLIGHT_LOKI__URL=loki.url, PODLIGHT_PLUGIN__FORWARD=forward)
    checks = ("settings", "version", "hooks", "log view", "loki", "forward")
    assert (code, list_statuses(findings.values())) == (0, [(check, "ok") for check in checks])
    assert findings["version"]["detail"].startswith(f"Airflow {version or 3}")


def test_the_off_switch_a_mistyped_variable_and_a_dead_forwarder_are_named(ask):
    code, findings = ask(
        None,
        PODLIGHT_ENABLED="false",
        PODLIGHT_LOKI_URL="mistyped",
        PODLIGHT_PLUGIN__FORWARD=f"127.0.0.1:{free_port()}",
    )
    assert (code, findings["hooks"]["detail"]) == (1, "the plugin is switched off")
    assert findings["settings"]["detail"].startswith("PODLIGHT_LOKI_URL names no setting")
    assert findings["forward"]["status"] == "failed"


def test_internals_that_have_changed_are_named(ask, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import wrapt\n"
        "name = 'airflow.sdk.execution_time.supervisor'\n"
        "wrapt.register_post_import_hook(lambda one: delattr(one, 'supervise_task'), name)\n"
    )
    code, findings = ask(None, PYTHONPATH=str(tmp_path))
    assert code == 1
    assert "not recognise airflow.sdk.execution_time.supervisor" in findings["hooks"]["detail"]
