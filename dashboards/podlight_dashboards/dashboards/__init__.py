"""Defines the dashboards, one in each module, with Grafana's Foundation SDK."""

import warnings

# The second version of the dashboard format needs Grafana 12. The SDK warns as it is imported.
warnings.filterwarnings("ignore", "Prefer using dashboardv2", DeprecationWarning)
