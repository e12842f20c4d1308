"""Finds every metric that this package defines."""

import importlib
import pkgutil

from podlight.model import metrics
from podlight.model.metrics import Metric


def list_metrics() -> dict[str, Metric]:
    """By name, in the order of their definitions."""
    names = (module.name for module in pkgutil.iter_modules(metrics.__path__))
    modules = (importlib.import_module(f"{metrics.__name__}.{name}") for name in names)
    return {
        value.name: value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, Metric)
    }
