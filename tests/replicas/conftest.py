from tests.support.ledgers import in_process, ledger_url, postgres  # noqa: F401
