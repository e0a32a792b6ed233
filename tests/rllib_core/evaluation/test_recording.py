import numpy as np
import pytest
from linear_cartpole import CARTPOLE, EXPERT, FAIR, POOR, linear

from policyline.rllib_core.evaluation import recording
from policyline.rllib_core.evaluation.config import EvaluationConfig
from policyline.rllib_core.evaluation.logs import evaluate_on_logs
from policyline.rllib_core.evaluation.rollouts import evaluate_in_env
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import open_dataset


def record(algorithm, episodes, folder, seed=0, explore=True):
    policies, folders = {"default": algorithm.policy}, {"default": str(folder)}
    written = recording.record(policies, CARTPOLE, episodes, seed, folders, explore)["default"]
    return written, open_dataset(DataConfig(path=str(folder)))


def test_a_long_recording_is_split_over_files_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "FILE_BYTES", 40_000)
    written, dataset = record(linear(FAIR), 60, tmp_path)
    assert len(written.files) > 2
    assert (written.episodes, written.rows) == (dataset.episodes, dataset.rows) == (60, sum(written.returns))
    assert len(np.unique(dataset.read(0).columns["obs"][dataset.read(0).first], axis=0)) == 60


def test_the_episodes_behind_a_loss_are_cut_off_at_the_size_of_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "FILE_BYTES", 100 * 2 * 16)
    models = {"default": linear(EXPERT)}
    played = evaluate_in_env({"default": models["default"].policy}, CARTPOLE, 2, 0, gamma=1)
    found = recording.with_loss(played, models, CARTPOLE, EvaluationConfig(), 0, tmp_path)["default"]
    assert (found.mean_return, found.loss > 0) == (500, True)
    assert open_dataset(DataConfig(path=tmp_path / "default")).read(0).lengths.tolist() == [100] * 4


def test_a_policy_has_ratios_of_one_on_what_it_recorded(tmp_path):
    algorithm = linear((0, 0, 1, 0.5))
    written, dataset = record(algorithm, 40, tmp_path)
    found = evaluate_on_logs(algorithm, dataset, EvaluationConfig(gamma=1), explore=True)
    assert found.effective_sample_size == pytest.approx(40)
    assert found.estimates["is"].value == pytest.approx(np.mean(written.returns), rel=1e-5)
    assert found.reliable


def test_greedy_logs_say_so_and_vouch_only_for_their_own_policy(tmp_path):
    _, dataset = record(linear(FAIR), 50, tmp_path, explore=False)
    assert dataset.deterministic
    assert evaluate_on_logs(linear(FAIR), dataset, EvaluationConfig(gamma=0.9)).reliable
    assert not evaluate_on_logs(linear(POOR), dataset, EvaluationConfig(gamma=0.9)).reliable


@pytest.mark.slow
def test_estimates_on_mixed_logs_rank_policies_as_their_rollouts_do(tmp_path):
    for seed, (weights, episodes) in enumerate([((0,) * 4, 400), ((0, 0, 3, 1.5), 200), (EXPERT, 20)]):
        _, dataset = record(linear(weights), episodes, tmp_path, seed)
    skills = [(POOR, 0), (FAIR, 0), ((0, 0, 0, 1), 0), ((0, 0, 1, 1), 0.3), ((0, 0, 1, 0.5), 0.08)]
    skills += [((0, -0.2, 1, 0.3), 0), ((0, 0, 1, 0.3), 0.15), (EXPERT, 0)]
    played, estimated = [], []
    for algorithm in (linear(*skill) for skill in skills):
        played += evaluate_in_env({"default": algorithm.policy}, CARTPOLE, 200, 0, gamma=0.99).values()
        estimated.append(evaluate_on_logs(algorithm, dataset, EvaluationConfig(gamma=0.99)))
    ranks = [np.argsort(np.argsort([one.headline.value for one in each])) for each in (played, estimated)]
    assert np.corrcoef(*ranks)[0, 1] >= 0.8
    for truth, estimate in zip(played, estimated, strict=True):
        assert not estimate.reliable or estimate.headline.low <= truth.headline.value <= estimate.headline.high + 1e-3


def test_actions_too_rare_to_fit_do_not_drag_down_the_headline(tmp_path):
    algorithm = linear(tuple(3 * weight for weight in EXPERT))
    _, dataset = record(algorithm, 20, tmp_path)
    found = evaluate_on_logs(algorithm, dataset, EvaluationConfig(gamma=0.98), explore=True)
    assert (found.headline.name, found.headline.value) == ("dr", pytest.approx(49.998, abs=0.01))
