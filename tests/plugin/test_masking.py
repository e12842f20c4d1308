import traceback

from podlight_airflow.masking import remove_pod_dump

DUMP = (
    "Pod job-1 returned a failure.\nthe termination message\nremote_pod: {'args': ['--key=1'],\n}"
)


def test_a_pod_dump_is_removed_from_each_exception_of_a_traceback():
    error = RuntimeError(f"gave up: {DUMP!r}")
    error.__cause__ = ValueError(DUMP)
    text = remove_pod_dump("".join(traceback.format_exception(error)))
    assert text.split("\n\n") == [
        "ValueError: Pod job-1 returned a failure.",
        "The above exception was the direct cause of the following exception:",
        'RuntimeError: gave up: "Pod job-1 returned a failure.',
    ]
