"""Chooses devices, mode and threads from the spec and the machine, never from a timer, so runs repeat exactly."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.algorithms.config import OnPolicyConfig, ReplayConfig
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.learning.tracing import Mode, can_compile
from policyline.rllib_core.policy.features import is_image
from policyline.rllib_core.training.spec import Spec

logger = logging.getLogger(__name__)

# The planned updates at which tracing, then a cold compile, pay for themselves.
_TRACE_FROM, _COMPILE_FROM = 2_000, 20_000
_HELPERS_FROM = 200_000
"""The steps at which starting processes to step environments pays for itself."""
_WORK_PER_THREAD = 2_000_000
"""Parameters × rows in an update below which one more thread costs more than it saves."""
_ROWS_PER_THREAD = 32
"""With fewer, moving the weights between the cores' caches can cost more than the products that use them."""
_WORK_PER_LEARNER = {"cpu": 2_000_000, "cuda": 1_000_000_000}
"""Below this, a learner's time goes on dispatch, which splitting the rows does not shorten."""


@dataclass(frozen=True)
class Placement:
    device: str
    acting_device: str
    mode: Mode
    threads: int
    remote_learners: bool
    env_processes: int


def needs_ray(spec: Spec) -> bool:
    resources = spec.resources
    gpu_elsewhere = resources.device == "cuda" and not torch.cuda.is_available()
    return resources.samplers > 0 or resources.learners > 1 or gpu_elsewhere


def cores() -> int:
    """The physical cores that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def planned_updates(spec: Spec) -> float:
    config = spec.algorithm
    if isinstance(config, OnPolicyConfig) and spec.env:
        return spec.total_steps * config.epochs / min(config.minibatch_size, config.rollout_length * spec.env.num_envs)
    if isinstance(config, ReplayConfig) and spec.env:
        return spec.total_steps * config.updates / (config.rollout_length * spec.env.num_envs)
    return spec.total_steps


def place(spec: Spec, algorithms: Iterable[Algorithm], ray: Any) -> Placement:
    resources, algorithms = spec.resources, list(algorithms)
    gpus = ray.cluster_resources().get("GPU", 0) if resources.learners > 1 else torch.cuda.device_count()
    device = resources.device if resources.device != "auto" else "cuda" if gpus else "cpu"
    remote = resources.learners > 1 or (device == "cuda" and not torch.cuda.is_available())
    if remote and device == "cuda" and ray.cluster_resources().get("GPU", 0) < resources.learners:
        raise InputError(f"resources.device is cuda, but the Ray cluster has fewer than {resources.learners} GPUs")
    images = any(is_image(leaf) for algorithm in algorithms for leaf in algorithm.policy.obs_leaves)
    acting = "cuda" if images and device == "cuda" and not remote and not resources.samplers else "cpu"

    parameters = max(sum(p.numel() for p in one.parameters() if p.requires_grad) for one in algorithms)
    # A convolution uses each weight many times for one row.
    rows = spec.algorithm.minibatch_size * (20 if images else 1) // resources.learners
    work = parameters * rows
    if resources.learners > 1 and work < _WORK_PER_LEARNER[device]:
        logger.warning(
            "This update is too small to gain from %d learners: resources.learners 1 is likely to be faster",
            resources.learners,
        )
    share = cores() - (getattr(spec.algorithm, "lag", 0) > 0)
    useful = min(work // _WORK_PER_THREAD, rows // _ROWS_PER_THREAD, 16)
    useful = min(useful, int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or useful))
    threads = resources.threads or max(min(useful, share // resources.learners), 1)

    mode: Mode
    if resources.mode != "auto":
        mode = resources.mode
    elif (updates := planned_updates(spec)) < _TRACE_FROM:
        mode = "eager"
    else:
        mode = "compiled" if updates >= _COMPILE_FROM and can_compile() else "traced"
    helpers = resources.env_processes
    if helpers is None:
        helpers = share - 1 if spec.total_steps >= _HELPERS_FROM and os.name == "posix" else 0
    helpers = min(helpers, spec.env.num_envs - 1) if spec.env else 0
    return Placement(device, acting, mode, threads if device == "cpu" else 1, remote, helpers)
