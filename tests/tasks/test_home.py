import pytest

from policyline.rllib_core.errors import InputError
from policyline.tasks.home import home, migrating


def test_the_default_home_is_private_and_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("POLICYLINE_HOME")
    monkeypatch.chdir(tmp_path)
    assert home("cache") == tmp_path / ".policyline" / "cache"
    assert home().stat().st_mode & 0o077 == 0


def test_a_home_that_is_a_file_is_refused(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("POLICYLINE_HOME", str(tmp_path / "file"))
    with pytest.raises(InputError, match="POLICYLINE_HOME"):
        home()


def test_a_database_whose_creation_broke_off_is_started_over(tmp_path):
    database = tmp_path / "store.db"
    with pytest.raises(KeyboardInterrupt), migrating(database):
        database.write_text("half")
        raise KeyboardInterrupt
    with migrating(database):
        assert not database.exists()


def test_a_database_whose_upgrade_broke_off_is_kept(tmp_path):
    database = tmp_path / "store.db"
    with migrating(database):
        database.write_text("whole")
    with pytest.raises(KeyboardInterrupt), migrating(database):
        raise KeyboardInterrupt
    with migrating(database):
        assert database.read_text() == "whole"
