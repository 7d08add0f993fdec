import pytest

from tests.cli.support import Command


@pytest.fixture
def toco(capfd, tmp_path, monkeypatch):
    """Runs `toco-py` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Command(capfd)
