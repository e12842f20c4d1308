"""Declares the whole configuration, and works out each install's settings from it."""

import re
from fnmatch import fnmatchcase

import msgspec

from podlight.config.agent import Agent
from podlight.config.base import Endpoint, check_url
from podlight.config.databases import Database
from podlight.config.exporter import Exporter
from podlight.config.glue import GlueAccount
from podlight.config.plugin import Plugin
from podlight.config.stores import Stores
from podlight.config.tracker import Tracker

INSTALL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_CLASH_SUFFIX = ".namespace"
"""Ends the name of a namespace's own install when a configured install has the namespace's name."""


class Install(Stores, frozen=True, kw_only=True):
    """An install is one Airflow deployment. Any stores that it names replace the top-level ones."""

    namespaces: tuple[str, ...] = ()
    """Its namespaces. Without them, the one with the install's name."""
    team: str = ""
    """Who owns it. Alerts and reports carry this."""
    ship_unmasked: bool | tuple[str, ...] | None = None
    """Overrides the top-level setting."""
    airflow_url: str = ""
    """The address of its Airflow UI, for links."""
    metadata_database: Database | None = None
    """Its metadata database, read-only, for the scheduler's view and its connections."""
    databases: dict[str, Database] = {}
    """Other databases and poolers whose connections are counted, by name."""

    def __post_init__(self) -> None:
        if self.airflow_url:
            check_url("airflow_url", self.airflow_url)


class Settings(Stores, frozen=True, kw_only=True):
    """These are all the settings, from one file and the environment."""

    enabled: bool = True
    """False makes the plugin leave Airflow as it is."""
    cluster: str = "default"
    """This cluster's name on lines and metrics."""
    state_dir: str = "/var/lib/podlight"
    """Holds the spool, the checkpoints and the SQLite ledger."""
    kubernetes: bool | Endpoint = True
    """True: in-cluster or `KUBECONFIG`. False: identity comes from the lines alone."""
    ship_unmasked: bool | tuple[str, ...] = False
    """Also ship output that can bypass Airflow's masker: true for all of it, or a list of
    container names, which may hold `*` and `?`."""
    install: str = ""
    """The install that this Airflow or this command belongs to. In a pod, its namespace's."""
    installs: dict[str, Install] = {}
    """Settings for some installs, by name. Every other namespace is an install of its own."""
    only_installs: tuple[str, ...] = ()
    """Collect only these: names from `installs`, or namespaces. Without it, all are collected."""
    glue: dict[str, GlueAccount] = {}
    """AWS accounts and regions whose Glue jobs are tracked, by a name of your choice."""
    agent: Agent = Agent()
    exporter: Exporter = Exporter()
    plugin: Plugin = Plugin()
    tracker: Tracker = Tracker()

    def __post_init__(self) -> None:
        owners: dict[str, str] = {}
        for name, install in self.installs.items():
            if not INSTALL_NAME.fullmatch(name):
                raise ValueError(f"installs: {name!r} may hold only letters, digits and . _ -")
            if name.endswith(_CLASH_SUFFIX):
                raise ValueError(f"installs: {name!r} may not end in {_CLASH_SUFFIX}")
            for namespace in install.namespaces or (name,):
                if owners.setdefault(namespace, name) != name:
                    raise ValueError(
                        f"installs: both {owners[namespace]} and {name} have namespace {namespace}"
                    )
        for name, account in self.glue.items():
            for one in filter(None, (account.install, f"glue.{name}")):
                if not INSTALL_NAME.fullmatch(one):
                    raise ValueError(f"glue: {one!r} may hold only letters, digits and . _ -")
        for name in self.only_installs:
            if name in owners and name not in self.installs:
                raise ValueError(
                    f"only_installs: {name} is a namespace of the install {owners[name]}: name that"
                )
        for rule in self.tracker.prices.nodes:
            if unkept := rule.labels.keys() - self.exporter.node_labels:
                raise ValueError(f"tracker.prices.nodes: add {min(unkept)} to exporter.node_labels")

    def has_store(self) -> bool:
        """Whether any is set, at the top or for an install."""
        return any(one.stores() for one in (self, *self.installs.values()))

    def collects_install(self, name: str) -> bool:
        """Whether the install *name* is collected, be it configured or a namespace's own."""
        return not self.only_installs or name in self.only_installs

    def list_team(self, team: str) -> list[str]:
        """The names of a team's installs."""
        return [name for name, install in self.installs.items() if install.team == team]

    def name_install(self, namespace: str) -> str:
        """The name of the install that *namespace* belongs to, whether or not that is collected."""
        for name, install in self.installs.items():
            if namespace in (install.namespaces or (name,)):
                return name
        # Whoever can create a namespace must not thereby get another install's stores and records.
        return namespace + _CLASH_SUFFIX if namespace in self.installs else namespace

    def find_install(self, namespace: str) -> str | None:
        """The name of the install that has *namespace*, or None if that is not collected."""
        name = self.name_install(namespace)
        return name if self.collects_install(name) else None

    def resolve_install(self, name: str) -> Install:
        """An install's settings, with the top-level ones filled in."""
        install = self.installs.get(name, Install())
        unmasked = self.ship_unmasked if install.ship_unmasked is None else install.ship_unmasked
        return msgspec.structs.replace(
            install,
            namespaces=install.namespaces or (name.removesuffix(_CLASH_SUFFIX),),
            ship_unmasked=unmasked,
            **(install.stores() or self.stores()),
        )

    def ships_unmasked(self, install: str, container: str) -> bool:
        """Whether *container* is shipped in *install* even if it can bypass Airflow's masker."""
        allowed = self.resolve_install(install).ship_unmasked
        if isinstance(allowed, tuple):
            return any(fnmatchcase(container, pattern) for pattern in allowed)
        return bool(allowed)
