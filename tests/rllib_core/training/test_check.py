import pytest
from specs import small_spec

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.training.check import check_spec


def test_held_out_files_inside_the_training_folder_are_refused(tmp_path):
    def spec(held_out):
        small_spec("bc", logs=held_out)
        return small_spec("bc", overrides=[f"evaluation.data.path={held_out}"], logs=tmp_path / "logs")

    check_spec(spec(tmp_path / "beside"))
    with pytest.raises(InputError, match=r"inside.* is in both data\.path and evaluation\.data\.path"):
        check_spec(spec(tmp_path / "logs/inside"))
