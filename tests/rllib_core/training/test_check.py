import pytest
from log_files import save
from specs import small_spec

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.training.check import check_spec
from policyline.rllib_core.training.spec_file import parse_spec


def test_held_out_files_inside_the_training_folder_are_refused(tmp_path):
    def spec(held_out):
        small_spec("bc", logs=held_out)
        return small_spec("bc", overrides=[f"evaluation.data.path={held_out}"], logs=tmp_path / "logs")

    check_spec(spec(tmp_path / "beside"))
    with pytest.raises(InputError, match=r"inside.* is in both data\.path and evaluation\.data\.path"):
        check_spec(spec(tmp_path / "logs/inside"))


def test_each_of_several_policies_is_checked_against_its_own_rows_of_the_held_out_logs(tmp_path):
    def spec(*logged):
        step = {"obs": 1.0, "actions": 0.5, "rewards": 1.0, "terminateds": True}
        path = save([step | {"eps_id": name, "module_id": name} for name in logged], tmp_path / "log.jsonl")
        env = {"id": "arena:Arena", "kwargs": {"stays": {"red_0": [0, 6], "red_1": [0, 2]}, "possible": agents}}
        policies = {name: {"agents": [name]} for name in agents}
        return parse_spec({"name": "a", "env": env, "policies": policies, "evaluation": {"data": {"path": str(path)}}})

    agents = ["red_0", "red_1"]
    check_spec(spec(*agents))
    with pytest.raises(InputError, match="no rows for that policy"):
        check_spec(spec("red_0"))
