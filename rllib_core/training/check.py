"""Finds out what a spec would train, and refuses it now if it could not."""

import os
from contextlib import closing
from dataclasses import dataclass

import torch

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.algorithms.blueprint import Blueprint
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.evaluation.preflight import check_evaluation, check_unseen
from policyline.rllib_core.learning.tracing import can_compile
from policyline.rllib_core.offline.dataset import Dataset, open_dataset
from policyline.rllib_core.ops.seeding import stream
from policyline.rllib_core.sampling.config import DEFAULT_POLICY
from policyline.rllib_core.sampling.envs import Seats
from policyline.rllib_core.sampling.factory import make_envs
from policyline.rllib_core.settings import import_named
from policyline.rllib_core.training.callbacks import Callbacks
from policyline.rllib_core.training.spec import Spec


@dataclass
class Subjects:
    """A run's freshly seeded networks, frozen ones too; what they control; and any logs to train on."""

    algorithms: dict[str, Algorithm]
    seats: dict[str, Seats]
    dataset: Dataset | None
    callbacks: list[Callbacks]


def build_subjects(spec: Spec) -> Subjects:
    spec.activate()
    seats: dict[str, Seats] = {}
    dataset = None
    if spec.env:
        with closing(make_envs(spec.env, 1)) as envs:
            envs.reset([spec.seed % 2**31])
            seats = envs.seats
    if spec.data:
        sides = [side for own in seats.values() for side in (own.observation_space, own.action_space)]
        dataset = open_dataset(spec.data, *sides[:2]).split(spec.data.held_out)[0]
        if not dataset.episodes:
            raise InputError("data.held_out leaves no episode to train on; lower it, or log more episodes")
        seats = {DEFAULT_POLICY: Seats(dataset.observation_space, dataset.action_space)}
    algorithms = {}
    for name, own in seats.items():
        network = (spec.policies[name].network if spec.policies else None) or spec.network
        blueprint = Blueprint(spec.algorithm, network, own.observation_space, own.action_space)
        algorithms[name] = blueprint.build(int(stream(spec.seed, f"weights of {name}").integers(2**62)))
    return Subjects(algorithms, seats, dataset, [import_named(name, Callbacks)() for name in spec.callbacks])


def check_resources(spec: Spec) -> None:
    resources, gpus = spec.resources, torch.cuda.device_count()
    if not os.environ.get("RAY_ADDRESS"):
        if resources.device == "cuda" and not gpus:
            raise InputError("resources.device is cuda, but torch finds no GPU; use cpu or auto")
        if resources.device != "cpu" and 0 < gpus < resources.learners:
            raise InputError(f"resources.learners is {resources.learners}, but there are only {gpus} GPUs")
    if resources.mode == "compiled" and not can_compile():
        raise InputError("resources.mode compiled needs a C++ compiler; install one, or use traced or auto")


def check_spec(spec: Spec) -> None:
    """Raises InputError for what would stop a run: it makes the environment, reads the logs and builds networks."""
    spec.activate()
    check_resources(spec)
    check_evaluation(spec.evaluation, spec.promotion, bool(spec.env), bool(spec.data and spec.data.held_out))
    if spec.data and spec.evaluation.data:
        check_unseen(spec.evaluation.data, spec.data)
    subjects = build_subjects(spec)
    if spec.evaluation.data:
        # The estimators bring in SciPy, which training alone has no need of.
        from policyline.rllib_core.evaluation.logs import held_out_logs

        for name in spec.model_names:
            held_out_logs(None, spec.evaluation, subjects.algorithms[name].policy, name if spec.policies else None)
