import signal


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, which commands under test would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
