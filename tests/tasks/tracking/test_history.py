import pytest

from policyline.rllib_core.errors import InputError
from policyline.tasks.tracking import history


def test_a_large_spec_is_kept_whole_and_a_changed_value_is_recorded(new_run):
    run_id = new_run()
    kwargs = {f"key[{index}]": index for index in range(150)} | {"map": "x" * 10_000}
    history.record_settings(run_id, {"env": kwargs, "rate": 0.1}, [])
    history.record_settings(run_id, {"env": kwargs, "rate": 0.2}, ["rate=0.2"])

    run = history.find_run(run_id)
    assert len(run.data.params) == 152
    assert run.data.params["rate"] == "0.1"
    changes = {key: value for key, value in run.data.tags.items() if key.startswith(history.CHANGED_TAG)}
    assert changes == {"policyline.changed.rate": "0.2"}
    assert history.recorded_settings(run) == ({"env": kwargs, "rate": 0.2}, ["rate=0.2"])


@pytest.mark.parametrize("run_id", ["0" * 32, "not a run", "x' OR '1'='1"])
def test_an_unknown_run_is_bad_input(run_id):
    with pytest.raises(InputError, match="there is no run"):
        history.find_run(run_id)
