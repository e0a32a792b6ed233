"""Loading, and learning on each device that is here."""

from dataclasses import replace

import pytest
import torch
from contract import build
from gymnasium.spaces import Box, Discrete
from sharding import assert_same_state, host_setup, learn, probe_setup, rows_of, sampled
from specs import SMALL, small_spec, state_of

from policyline.rllib_core.algorithms.blueprint import Blueprint, parse_algorithm
from policyline.rllib_core.learning.host import LearnerHost
from policyline.rllib_core.learning.loader import Loader
from policyline.rllib_core.learning.rehearsal import example_rollout
from policyline.rllib_core.learning.tracing import as_cuda_graph, build_program
from policyline.rllib_core.policy.networks import NetworkConfig
from policyline.rllib_core.training.trainer import Trainer

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


@pytest.fixture(autouse=True)
def same_threads_afterwards():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def atari_like(precision="float32"):
    config = parse_algorithm({"kind": "ppo", "minibatch_size": 64, "epochs": 1})
    algorithm = Blueprint(config, NetworkConfig(precision=precision), Box(0, 255, (84, 84, 4), "uint8"), Discrete(4))
    built = algorithm.build()
    return built, example_rollout(built.policy, 16, 8)


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch_stays_whole_while_the_other_slots_fill(device):
    loader, loaded = Loader(torch.device(device), 3, 1 << 30), []
    for number in range(7):
        # The last batch of a run on logs may be short.
        loaded.append(loader.load(number, [rows_of([number] * (5 if number < 6 else 2))]))
        for earlier in range(max(number - 2, 0), number + 1):
            rewards = loaded[earlier].steps["reward"]
            assert (rewards.device.type, rewards.unique().tolist()) == (device, [earlier])
        if number >= 2:
            loader.release(number - 2)
    assert loaded[-1].shape == (2, 1)


@pytest.mark.parametrize("device", DEVICES)
def test_rollouts_of_several_samplers_keep_their_own_next_observations(device):
    parts = sampled(build("ppo", "image"), "image", 2)
    rows = Loader(torch.device(device), 1, 1 << 30).load(0, parts).transitions()
    for name in ("obs.img", "next_obs.img", "next_obs.a"):
        expected = torch.cat([part.transitions()[name].unflatten(0, part.shape) for part in parts], 1)
        torch.testing.assert_close(rows[name].cpu(), expected.flatten(0, 1), rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_every_minibatch_of_a_slot_is_used_in_every_epoch(device):
    rollout = rows_of([1, 10, 100, 1000])
    host = LearnerHost(replace(probe_setup(rollout, minibatch_size=2, epochs=3), device=device, slots=2))
    assert learn(host, [rollout])[0].updates == 6
    assert host.state_dict()["default/weights/weight"].item() == -3 * 1111 / 2


@pytest.mark.parametrize("device", DEVICES)
def test_a_rollout_beyond_the_budget_streams_to_the_same_update(device):
    algorithm, rollout = atari_like()
    # A GPU's reductions vary from run to run, by more than float32 could hide.
    dtype = torch.float32 if device == "cpu" else torch.float64
    budget = rollout.steps.nbytes * 3 // 4
    whole, streaming = (
        LearnerHost(host_setup(algorithm, rollout, device_bytes=limit, device=device, dtype=dtype))
        for limit in (1 << 40, budget)
    )
    assert streaming.learners["default"].step.window.nbytes <= budget < whole.learners["default"].step.window.nbytes
    assert streaming.loaders["default"].load(0, [rollout]).steps["obs"].is_cpu
    assert [learn(host, [rollout])[0].updates for host in (whole, streaming)] == [2, 2]
    assert_same_state(streaming.state_dict(), whole.state_dict(), 1e-9)


@needs_gpu
def test_slots_are_allocated_once_and_images_stay_bytes():
    _, rollout = atari_like()
    loader = Loader(torch.device("cuda"), 2, 1 << 30)
    images = [loader.load(number, [rollout]).steps["obs"] for number in range(6)]
    assert len({image.data_ptr() for image in images}) == 2
    assert images[0].dtype == torch.uint8


@needs_gpu
def test_a_slot_is_not_overwritten_under_queued_work():
    loader = Loader(torch.device("cuda"), 1, 1 << 30)
    first = loader.load(0, [rows_of([1] * 8)])
    torch.cuda._sleep(200_000_000)
    total = first.steps["reward"].sum()
    loader.release(0)
    loader.load(1, [rows_of([2] * 8)])
    assert total.item() == 8


@needs_gpu
def test_a_cuda_graph_keeps_its_constants():
    total = torch.zeros(256, device="cuda")

    def add():
        total.add_(torch.tensor([3.0] * 256, device="cuda"))

    replay = as_cuda_graph(build_program(add, "traced", total.device, None))
    litter = [torch.full((256,), 7.0, device="cuda") for _ in range(1000)]
    total.zero_()
    replay()
    assert (total.unique().tolist(), litter[0][0].item()) == ([3], 7)


@needs_gpu
@pytest.mark.parametrize("mode", ["eager", "traced", "compiled"])
@pytest.mark.parametrize(
    ("kind", "space", "memory"),
    [("ppo", "masked", "lstm"), ("appo", "image", None), ("dqn", "discrete", None), ("sac", "box", None)],
)
def test_a_gpu_learns_what_the_cpu_does(kind, space, memory, mode):
    algorithm = build(kind, space, memory, **SMALL[kind])
    rollouts = sampled(algorithm, space, 5)
    cpu = LearnerHost(host_setup(algorithm, rollouts[0], dtype=torch.float64))
    gpu = LearnerHost(host_setup(algorithm, rollouts[0], mode, device="cuda", slots=2, dtype=torch.float64))
    learn(cpu, rollouts), learn(gpu, rollouts)
    assert gpu.verify() == {"default": mode}
    assert_same_state(gpu.state_dict(), cpu.state_dict(), 1e-7)


@needs_gpu
def test_a_bfloat16_cnn_stays_compiled_and_keeps_float32_weights():
    algorithm, rollout = atari_like("bfloat16")
    host = LearnerHost(host_setup(algorithm, rollout, "compiled", device="cuda"))
    assert learn(host, [rollout])[0].updates == 2
    assert host.verify() == {"default": "compiled"}
    assert {parameter.dtype for parameter in host.learners["default"].algorithm.parameters()} == {torch.float32}


@needs_gpu
@pytest.mark.parametrize(("kind", "space"), [("ppo", "image"), ("dqn", "image"), ("iql", "mixed")])
def test_a_checkpoint_moves_between_devices(tmp_path, kind, space):
    (tmp_path / "logs").mkdir()
    state = None
    for number, device in enumerate(["cuda", "cpu", "cuda"]):
        overrides = [f"resources.device={device}", "round.iterations=1"]
        with Trainer(small_spec(kind, space, overrides=overrides, logs=tmp_path / "logs")) as trainer:
            if state:
                trainer.restore(tmp_path / str(number - 1))
            trainer.start()
            if state:
                assert_same_state(state_of(trainer), state)
            trainer.run_round()
            trainer.save(tmp_path / str(number))
            state = state_of(trainer)
            assert state["default/updates"].device.type == device
