import pytest


@pytest.fixture(autouse=True)
def _away_from_the_repository(tmp_path, monkeypatch):
    """A relative path falls back to the working directory, and the repository has a `data` folder of its own."""
    monkeypatch.chdir(tmp_path)
