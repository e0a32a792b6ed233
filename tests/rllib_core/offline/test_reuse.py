from gymnasium.spaces import Discrete
from log_files import load, save, steps

from policyline.rllib_core.offline.reuse import reusing_logs


def test_logs_are_shared_until_the_outermost_block_ends(tmp_path):
    path = save(steps(), tmp_path / "log.csv")
    with reusing_logs():
        with reusing_logs():
            first = load(path)
        assert load(path) is first
    assert load(path) is not first


def test_other_settings_other_spaces_and_changed_files_are_read_again(tmp_path):
    path = save(steps(), tmp_path / "logs/a.csv").parent
    with reusing_logs():
        assert load(path).episodes == 3
        assert load(path, one_step=True).episodes == 9
        assert load(path, action=Discrete(7)).action_space == Discrete(7)
        save(steps((2, 2)), path / "a.csv")
        assert load(path).episodes == 2
