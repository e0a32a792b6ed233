import json

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch
from exported import VECTOR, act, build_policy, observations, save_as_model
from gymnasium import spaces
from mlflow.exceptions import MlflowException

from policyline.rllib_core.policy.exploration import ExplorationConfig
from policyline.rllib_core.policy.spaces import Categories

OBSERVATION = spaces.Dict(
    x=VECTOR,
    mode=spaces.Discrete(3, start=-1),
    city=Categories(["Oslo", "Tōkyō"]),
    action_mask=spaces.MultiBinary(5),
)
ACTION = spaces.Dict(offer=Categories(["none", "10%", "20%"]), send=spaces.Discrete(2), price=spaces.Box(3, 5, (1,)))
REQUEST = {
    "obs.x": [[0.1, 2, -3, 0.4]],
    "obs.mode": [-1],
    "obs.city": ["Tōkyō"],
    "obs.action_mask": [[1, 0, 1, 1, 1]],
    "state": [[0] * 4],
}


def load(policy, folder):
    return mlflow.pyfunc.load_model(str(save_as_model(policy, folder)))


@pytest.fixture(scope="module")
def policy():
    return build_policy(OBSERVATION, ACTION, memory="gru", memory_size=4)


@pytest.fixture(scope="module")
def folder(policy, tmp_path_factory):
    return save_as_model(policy, tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def model(folder):
    return mlflow.pyfunc.load_model(str(folder))


def test_lists_and_text_go_in_and_text_comes_out(policy, model):
    expected = act(policy, REQUEST | {"obs.city": [1], "state": np.zeros((1, 4), np.float32)})
    outputs = model.predict(REQUEST)
    assert set(outputs) == {"action.offer", "action.send", "action.price", "action_logp", "state"}
    assert outputs["action.offer"].tolist() == [ACTION["offer"].labels[expected["action.offer"][0]]]
    for name in ("action.send", "action.price", "action_logp", "state"):
        np.testing.assert_allclose(outputs[name], expected[name], atol=1e-5)


@pytest.mark.parametrize(
    "same",
    [
        {name: np.array(value, None if name == "obs.city" else np.float64) for name, value in REQUEST.items()},
        REQUEST | {"obs.action_mask": [[True, False, True, True, True]]},
        {"obs": {name[4:]: value for name, value in REQUEST.items() if name != "state"}, "state": [[0] * 4]},
        pd.DataFrame(REQUEST),
    ],
    ids=["float64", "a mask of booleans", "nested", "a data frame"],
)
def test_other_spellings_of_a_request_give_the_same_answer(model, same):
    np.testing.assert_equal(model.predict(same), model.predict(REQUEST))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs.x": [[1, 2, 3]]}, r"obs.x has shape \[1, 3\], not \[batch, 4\]"),
        ({"obs.x": [1, 2, 3, 4]}, "a single observation is a batch of 1"),
        ({"obs.mode": 0}, "a single observation is a batch of 1"),
        ({"obs.mode": []}, r"obs.mode has shape \[0\]"),
        ({"obs.x": [[1, 2, 3, 4], [1]]}, "rows of different lengths"),
        ({"obs.x": [[1, 2, 3, 4]] * 2}, "differ in batch size"),
        ({"obs.x": [[1, 2, None, 4]]}, "obs.x must hold only numbers"),
        ({"obs.x": [[1, 2, "3", 4]]}, "obs.x must hold only numbers"),
        ({"obs.x": [[1, 2, np.nan, 4]]}, "obs.x holds NaN"),
        ({"state": [[1e300, 0, 0, 0]]}, "state holds NaN, infinity or a number too large"),
        ({"obs.mode": [2]}, "holds 2 where a whole number from -1 to 1 belongs"),
        ({"obs.mode": [0.5]}, "holds 0.5 where a whole number"),
        ({"obs.mode": [np.nan]}, "holds nan where a whole number"),
        ({"obs.city": ["Bern"]}, "no category 'Bern'; it has .'Oslo', 'Tōkyō'."),
        ({"obs.city": [None]}, "no category None"),
        ({"obs.action_mask": [[1, 1, 1, 0, 0]]}, "allows no action in row 0"),
        ({"obs.action_mask": ...}, r"missing input \['obs.action_mask'\]"),
        ({"state": ...}, "zeros start an episode"),
        ({"obs.y": [1]}, r"unknown input \['obs.y'\]"),
    ],
)
def test_a_bad_request_is_refused_by_name_with_status_400(model, change, message):
    request = {name: value for name, value in (REQUEST | change).items() if value is not ...}
    with pytest.raises(MlflowException, match=message) as refusal:
        model.predict(request)
    assert refusal.value.get_http_status_code() == 400


def test_an_input_that_overflows_the_network_gives_an_error_and_no_nan(tmp_path):
    unbounded = spaces.Box(-1, 1, (1,))
    model = load(build_policy(VECTOR, unbounded, activation="relu", normalize_observations=False), tmp_path)
    assert model.predict(np.zeros((2, 4)))["action"].shape == (2, 1)
    with pytest.raises(MlflowException, match="so large that action is not finite"):
        model.predict(np.random.default_rng(0).choice([-3.4e38, 3.4e38], (64, 4)))


def test_one_number_a_row_may_be_a_flat_column(tmp_path):
    model = load(build_policy(spaces.Box(-1, 1, (1,))), tmp_path)
    np.testing.assert_equal(model.predict({"obs": [-1, 0.5, 1]}), model.predict({"obs": [[-1], [0.5], [1]]}))


def test_exploring_gives_the_true_log_probability_and_obeys_the_mask(policy, model):
    request = {name: value * 2000 for name, value in REQUEST.items()}
    outputs = model.predict(request, params={"explore": True})
    assert set(outputs["action.offer"]) == {"none", "20%"}

    tensors = {name: torch.tensor(value) for name, value in (request | {"obs.city": [1] * 2000}).items()}
    actions = {name: torch.from_numpy(outputs[name]) for name in ("action.send", "action.price")}
    actions["action.offer"] = torch.tensor(list(map(ACTION["offer"].labels.index, outputs["action.offer"])))
    expected = policy.log_prob(policy.parameters_of(tensors | {"state": torch.zeros(2000, 4)}), actions)
    np.testing.assert_allclose(outputs["action_logp"], expected, atol=1e-4)


def test_epsilon_greedy_actions_are_as_frequent_as_their_logp_says(tmp_path):
    policy = build_policy(exploration=ExplorationConfig(kind="epsilon_greedy", amount=0.3))
    model, obs = load(policy, tmp_path), observations(policy, 1)["obs"].repeat(20_000, 0)
    outputs = model.predict({"obs": obs}, params={"explore": True})
    best = outputs["action"] == model.predict({"obs": obs})["action"]
    np.testing.assert_allclose(np.exp(outputs["action_logp"]), np.where(best, 0.8, 0.1), atol=1e-6)
    assert best.mean() == pytest.approx(0.8, abs=0.02)


def test_the_model_has_a_signature_an_example_and_three_exact_requirements(model, folder):
    signature = model.metadata.signature
    assert set(signature.inputs.input_names()) == set(REQUEST)
    assert signature.inputs.input_dict()["obs.x"].shape == (-1, 4)
    assert set(model.predict(model.input_example)) == set(signature.outputs.input_names())
    np.testing.assert_equal(
        model.predict(json.loads((folder / "serving_input_example.json").read_text())["inputs"]),
        model.predict(model.input_example),
    )
    requirements = (folder / "requirements.txt").read_text().split()
    assert [line.partition("==")[:2] for line in requirements] == [
        (package, "==") for package in ("mlflow", "numpy", "onnxruntime")
    ]
