import codecs
import json

import pytest
import torch

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.training.check import check_spec
from policyline.rllib_core.training.spec_file import load_spec, parse_spec

TEXT = """name: pole  # für später
total_steps: 1e6
env:
  id: CartPole-v1
algorithm:
  learning_rate: 3e-4
"""


@pytest.fixture
def read(tmp_path):
    def read(content, *overrides):
        (tmp_path / "spec.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_spec(tmp_path / "spec.yaml", overrides)

    return read


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "  \n\n"),
        TEXT.rstrip(),
        f"---\n{TEXT}...\n",
        TEXT + "network:\n",
        TEXT.replace("1e6", "'1000000'"),
        TEXT.replace("env:\n  id:", "env:"),
        TEXT + "  kind: PPO\n",
        json.dumps({"name": "pole", "total_steps": 1e6, "env": "CartPole-v1", "algorithm": {"learning_rate": 3e-4}}),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == read(TEXT)


@pytest.mark.parametrize(
    ("text", "value"), [("1e6", 10**6), ("100_000", 10**5), ("2.5E+3", 2500), ("010", 10), ("1_000.0", 1000)]
)
def test_numbers_read_as_people_mean_them(read, text, value):
    for spec in (read(TEXT.replace("1e6", text)), read(TEXT, f"total_steps={text}")):
        assert (spec.total_steps, spec.algorithm.learning_rate) == (value, 0.0003)


def test_numbers_and_text_keep_their_kind_in_free_arguments(read):
    kwargs = read(TEXT, "env.kwargs={a: 3e-4, b: 100_000, c: 2027-01-02, d: '1e6', e: 1:30}").env.kwargs
    assert kwargs == {"a": 0.0003, "b": 100000, "c": "2027-01-02", "d": "1e6", "e": "1:30"}


@pytest.mark.parametrize("name", ["007", "2027_01", "1e3", "no"])
def test_a_name_stays_as_it_was_typed(read, name):
    assert read(TEXT.replace("pole", name)).name == read(TEXT, f"name={name}").name == name


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace("  id", "\tid"), "line 4: .*not tabs"),
        (TEXT.encode("cp1252"), "not UTF-8 or UTF-16"),
        (TEXT + "name: again\n", "line 7: name is given twice"),
        (TEXT + "schedule:\n  cron: */5 * * * *\n", "line 8: .*quotes"),
        (TEXT + "seed: !!python/object/apply:builtins.int [1]\n", "line 7"),
        (TEXT + "#" * 2**20, "limit is 1 MB"),
        (TEXT.replace("1e6", "100,000"), "total_steps: .*100,000"),
        (TEXT.replace("3e-4", "0,0003"), "learning_rate: .*0,0003"),
        ("", "must hold keys and values"),
        ("name: pole", r"env\.id or data\.path is required"),
        ("env: CartPole-v1", "name is required"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_gets_one_line_that_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message) as caught:
        read(content)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algorithm.gama=0.9", r"^algorithm\.gama is not a setting \(did you mean gamma\?\)$"),
        ("totl_steps=5", "did you mean total_steps"),
        ("algorithm.capacity=5", "another section or kind"),
        ("algorithm.gamma=1.5", r"^algorithm\.gamma: .* less than or equal to 1 \(got 1\.5\)$"),
        ("algorithm.learning_rate=.nan", "finite"),
        ("algorithm.learning_rate={start: 1}", r"learning_rate\.end is required"),
        ("algorithm.kind=td3", "one of ppo"),
        ("total_steps=1.5", "total_steps: .*integer"),
        ("seed", r"key\.sub=value"),
        ("env.id=CartPol-v1", "CartPol-v1.*CartPole"),
        ("env.id=absent:Env-v0", "absent"),
        ("env.id=counters:Wordy", r"obs\.note is a Text"),
        ("resources.device=cuda", "no GPU"),
    ],
)
def test_a_bad_setting_gets_one_line_before_anything_runs(read, override, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InputError, match=message) as caught:
        check_spec(read(TEXT, override))
    assert "\n" not in str(caught.value)


def test_a_missing_file_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="cannot read the spec"):
        load_spec(tmp_path / "absent.yaml")


def test_an_override_changes_its_own_key_alone(read):
    text = "name: a\nenv: CartPole-v1\nalgorithm: dqn\nnetwork: &shared {hidden: [4]}\n"
    text += "policies: {red: {agents: [red], network: *shared}}\n"
    spec = read(text, "env.num_envs=2", "algorithm.exploration.amount=0.3", "network.hidden=[9]")
    assert (spec.env.id, spec.env.num_envs, spec.algorithm.exploration.kind) == ("CartPole-v1", 2, "epsilon_greedy")
    assert (spec.network.hidden, spec.policies["red"].network.hidden) == ((9,), (4,))


def test_paths_start_at_the_spec_and_survive_json(read, tmp_path):
    spec = read("name: a\ndata: {path: logs}\nalgorithm: {kind: iql, learning_rate: {start: 1, end: 0}}")
    assert str(spec.data.path) == str(tmp_path / "logs")
    assert parse_spec(json.loads(json.dumps(spec.model_dump(mode="json")))) == spec
