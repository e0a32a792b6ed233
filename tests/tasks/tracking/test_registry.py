import contract
import pytest

from policyline.rllib_core.algorithms.saved import save_policy
from policyline.rllib_core.errors import InputError
from policyline.tasks.tracking.checkpoints import CHECKPOINT_TAG
from policyline.tasks.tracking.registry import fetch_policy
from policyline.tasks.tracking.store import client, experiment_id, upload


@pytest.fixture
def checkpoint(tmp_path):
    for policy_id in ("red", "blue"):
        (tmp_path / "policies" / policy_id).mkdir(parents=True)
        save_policy(contract.build("ppo", "discrete"), tmp_path / "policies" / policy_id)
    (tmp_path / "state.safetensors").write_bytes(b"replay")
    return tmp_path


def test_one_of_several_policies_must_be_named_and_comes_with_its_partners(checkpoint):
    for policy_id in (None, "green"):
        with pytest.raises(InputError, match=r"\['blue', 'red'\]: name one"):
            fetch_policy(str(checkpoint), policy_id)
    fetched = fetch_policy(str(checkpoint), "red")
    assert (fetched.folder.name, list(fetched.partners)) == ("red", ["blue"])
    assert fetch_policy(str(fetched.folder)).folder == fetched.folder


def test_a_run_means_its_last_checkpoint_and_only_the_policies_are_downloaded(checkpoint, name):
    run_id = client().create_run(experiment_id(name)).info.run_id
    with pytest.raises(InputError, match="has no checkpoint"):
        fetch_policy(f"runs:/{run_id}")

    uri = upload(run_id, checkpoint, "checkpoints/64")
    client().set_tag(run_id, CHECKPOINT_TAG, uri)
    fetched = fetch_policy(f"runs:/{run_id}", "blue")
    assert fetched.uri == uri
    assert [path.name for path in fetched.folder.parents[1].iterdir()] == ["policies"]


def test_a_version_is_not_passed_off_as_one_of_its_partners(checkpoint):
    (checkpoint / "lineage.json").write_text('{"policy_id": "red"}')
    with pytest.raises(InputError, match="is the policy 'red', not 'blue'"):
        fetch_policy(str(checkpoint), "blue")
    assert fetch_policy(str(checkpoint), "blue", any_id=True).policy_id == "red"
