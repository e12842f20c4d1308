"""The hashes of a DAG's file, params and conf."""

import zipfile

from podlight_airflow import fingerprints


def test_a_hash_follows_the_values_and_cannot_be_made_without_the_key(monkeypatch):
    def hash_with(key, values, dag_id="etl"):
        monkeypatch.setattr("podlight_airflow.versions.get_option", lambda *_: key)
        return fingerprints.hash_values(dag_id, values)

    first = hash_with("k1", {"a": {1, 2}, "b": object()})
    assert hash_with("k1,older", {"b": object(), "a": {2, 1}}) == first
    key_id, digest = hash_with("k1", {"a": 1}).split(":")
    assert hash_with("k1", {"a": 2}).split(":")[0] == key_id
    others = hash_with("k1", {"a": 2}), hash_with("k2", {"a": 1}), hash_with("k1", {"a": 1}, "x")
    assert all(digest not in other for other in others)
    assert hash_with("", {"a": 1}) == hash_with("k1", {"a": 1, 2: 3}) == ""


def test_a_dag_in_an_archive_has_the_archives_hash(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "dags.zip", "w") as archive:
        archive.writestr("etl.py", "")
    assert (
        fingerprints.hash_dag_file(f"{path}/etl.py") == fingerprints.hash_dag_file(str(path)) != ""
    )
    assert fingerprints.hash_dag_file(str(tmp_path / "gone.py")) == ""
