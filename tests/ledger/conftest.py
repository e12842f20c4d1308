from tests.support.desks import desk, ledger_url, postgres  # noqa: F401
