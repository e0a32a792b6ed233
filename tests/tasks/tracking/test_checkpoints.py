import resource

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from policyline.rllib_core.errors import InputError
from policyline.tasks.tracking import checkpoints as checkpoints_module
from policyline.tasks.tracking.checkpoints import Checkpoints, prune_old_runs
from policyline.tasks.tracking.store import client, upload


def writer(value, size=1):
    def write(folder):
        (folder / "policies").mkdir()
        (folder / "policies" / "policy.json").write_text("{}")
        save_file({"x": np.full(size, value)}, folder / "state.safetensors")

    return write


def value_in(folder):
    return load_file(folder / "state.safetensors")["x"][0]


def listed(run_id, path=None):
    return [entry.path for entry in client().list_artifacts(run_id, path)]


def test_another_machine_gets_the_newest_checkpoint_and_older_ones_are_gone(new_run, tmp_path_factory):
    run_id = new_run()
    here = Checkpoints(run_id, tmp_path_factory.mktemp("here"))
    for steps in (9, 10):
        here.save(writer(steps), steps)
        here.send()
    assert listed(run_id, "checkpoints") == ["checkpoints/10"]
    assert [path.name for path in here.latest().parent.iterdir()] == ["10"]
    assert value_in(Checkpoints(run_id, tmp_path_factory.mktemp("there")).latest()) == 10


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(new_run, tmp_path):
    checkpoints = Checkpoints(new_run(), tmp_path)
    checkpoints.save(writer(1), 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write a checkpoint.*--resume"):
            checkpoints.save(writer(2, size=10_000), 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert value_in(checkpoints.latest()) == 1
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["1"]


def test_an_upload_that_breaks_off_leaves_the_earlier_checkpoint_in_force(new_run, tmp_path_factory, monkeypatch):
    run_id = new_run()
    here = Checkpoints(run_id, tmp_path_factory.mktemp("here"))
    here.save(writer(1), 1)
    here.send()
    here.save(writer(2), 2)

    def upload_half(run_id, folder, path):
        upload(run_id, folder / "policies", f"{path}/policies")
        raise ConnectionError

    monkeypatch.setattr(checkpoints_module, "upload", upload_half)
    with pytest.raises(ConnectionError):
        here.send()
    assert value_in(Checkpoints(run_id, tmp_path_factory.mktemp("there")).latest()) == 1


def test_checkpoints_do_not_pile_up_behind_a_slow_upload(new_run, tmp_path, monkeypatch):
    here, kept = Checkpoints(new_run(), tmp_path), []

    def slow_upload(*arguments):
        for steps in range(2, 6):
            here.save(writer(steps), steps)
        kept.extend(sorted(path.name for path in (tmp_path / "checkpoints").iterdir()))
        return upload(*arguments)

    monkeypatch.setattr(checkpoints_module, "upload", slow_upload)
    here.save(writer(1), 1)
    here.send()
    assert kept == ["1", "5"]
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["5"]


def test_old_runs_keep_only_their_policies(new_run, name, tmp_path_factory):
    runs = []
    for _ in range(4):
        runs.append(new_run())
        prune_old_runs(name, runs[-1])
        checkpoints = Checkpoints(runs[-1], tmp_path_factory.mktemp("run"))
        checkpoints.save(writer(1), 5)
        checkpoints.send()
        client().log_text(runs[-1], "rows", "held-out/episodes.parquet")
    assert [len(listed(run, "checkpoints/5")) for run in runs] == [1, 1, 2, 2]
    assert listed(runs[0], "checkpoints/5") == ["checkpoints/5/policies"]
    assert ["held-out" in listed(run) for run in runs] == [False, False, True, True]
    with pytest.raises(InputError, match="too old to resume"):
        Checkpoints(runs[0], tmp_path_factory.mktemp("late")).latest()
