"""Builds the pages' site from this Airflow's settings."""

from functools import cache

from podlight.pages.site import Site
from podlight.stores.readers import read_own_namespace
from podlight_airflow.pages.registration import get_links
from podlight_airflow.settings import get_settings


@cache
def get_site() -> Site:
    """Return the site of this process. Call it only once the server has forked its workers."""
    return Site(get_settings(), get_links(), read_own_namespace())
