import pytest

from podlight.config.load import load_settings
from podlight.model.errors import PodlightError

INSTALLS = "{pay: {namespaces: [pay-eu], team: finance, loki: {url: 'http://pay'}}, ads: {}}"


def load(**variables):
    environ = {f"PODLIGHT_{name.upper()}": value for name, value in variables.items()}
    return load_settings(None, environ)


def test_configuring_one_install_leaves_the_others_collected():
    settings = load(installs=INSTALLS)
    assert [settings.find_install(one) for one in ("pay-eu", "ads", "x")] == ["pay", "ads", "x"]


def test_only_installs_narrows_collection():
    settings = load(installs=INSTALLS, only_installs="[pay, x]")
    found = [settings.find_install(one) for one in ("pay-eu", "x", "ads", "y", "pay")]
    assert found == ["pay", "x", None, None, None]


def test_only_installs_refuses_a_namespace_that_belongs_to_an_install():
    with pytest.raises(PodlightError, match="pay-eu is a namespace of the install pay"):
        load(installs=INSTALLS, only_installs="pay-eu")


def test_a_namespace_named_like_an_install_that_does_not_list_it_stays_apart():
    settings = load(installs=INSTALLS, loki__url="http://shared")
    assert settings.find_install("pay") == "pay.namespace"
    own = settings.resolve_install("pay.namespace")
    assert (own.namespaces, own.team, own.loki.url) == (("pay",), "", "http://shared")
    with pytest.raises(PodlightError, match="may not end in"):
        load(installs="{pay.namespace: {}}")


@pytest.mark.parametrize(
    ("top", "own", "shipped"),
    [
        ("", "", []),
        ("true", "", ["base", "vault"]),
        ("No", "", []),
        ("vault", "", ["vault"]),
        ("[vault, other]", "", ["vault"]),
        ("va*", "", ["vault"]),
        ("true", "[base]", ["base"]),
        ("true", "[]", []),
        ("[vault]", "false", []),
    ],
)
def test_ship_unmasked_is_a_flag_or_container_names(top, own, shipped):
    settings = load(ship_unmasked=top, installs__pay__ship_unmasked=own)
    assert [one for one in ("base", "vault") if settings.ships_unmasked("pay", one)] == shipped
