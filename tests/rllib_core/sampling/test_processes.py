import gymnasium
import psutil
import pytest
import torch
from specs import small_spec, state_of, trained_state

from policyline.rllib_core.sampling.config import EnvConfig
from policyline.rllib_core.sampling.envs import EnvError
from policyline.rllib_core.sampling.factory import make_envs
from policyline.rllib_core.sampling.processes import spread
from policyline.rllib_core.training.trainer import Trainer


def helpers():
    return [child for child in psutil.Process().children() if "sampling.processes" in " ".join(child.cmdline())]


@pytest.mark.parametrize("space", ["box", "mixed"])
def test_helper_processes_change_no_weight_and_end_with_the_run(space):
    with Trainer(small_spec(space=space, overrides=["resources.env_processes=2"])) as trainer:
        trainer.run()
        assert len(helpers()) == 2
        spread_out = state_of(trainer)
    assert not helpers()
    torch.testing.assert_close(spread_out, trained_state(small_spec(space=space)), rtol=0, atol=0)


def test_a_dead_helper_fails_the_round_and_a_restore_replaces_it(tmp_path):
    with Trainer(small_spec(overrides=["resources.env_processes=1"])) as trainer:
        trainer.start()
        trainer.save(tmp_path)
        helpers()[0].kill()
        with pytest.raises(EnvError, match="envs 2 to 2 died"):
            trainer.run_round()
        trainer.restore(tmp_path)
        trainer.run()
        assert trainer.steps == 90


def test_an_env_registered_in_this_process_alone_stays_here(caplog):
    gymnasium.register("OnlyHere-v0", "contract:SpaceEnv", kwargs={"space": "discrete"})
    config = EnvConfig(id="OnlyHere-v0")
    envs = make_envs(config, 2)
    assert spread(envs, config, 1) is envs
    assert "one process" in caplog.text
    assert not helpers()
