"""A few seconds of a policy at work, as a GIF."""

import multiprocessing
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.sampling.config import EnvConfig
from policyline.rllib_core.sampling.factory import make_envs
from policyline.rllib_core.sampling.sampler import Sampler, SamplerSetup

FRAMES, STEPS_PER_FRAME, WIDTH, COLOURS = 30, 4, 320, 32
SECONDS = 30


class NoClipError(RuntimeError):
    """The environment did not render."""


def record_clip(policies: Mapping[str, Policy], env: EnvConfig) -> bytes:
    """The start of a greedy episode.

    With no display a renderer may abort or hang rather than raise, so it runs in a child process. The child
    is forked because a fresh one would spend seconds on imports.
    """
    with tempfile.TemporaryDirectory() as folder:
        gif, log = Path(folder, "clip.gif"), Path(folder, "stderr")
        log.touch()
        child = multiprocessing.get_context("fork").Process(target=_record, args=(policies, env, gif, log))
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child.start()
        try:
            child.join(SECONDS)
        finally:
            child.kill()
            child.join()
        if child.exitcode == 0:
            return gif.read_bytes()
        if child.exitcode in (-signal.SIGALRM, -signal.SIGKILL):
            raise NoClipError(f"{env.id} did not render within {SECONDS} s")
        lines = log.read_text(errors="replace").strip().splitlines()
        raise NoClipError(lines[-1].split("Error: ", 1)[-1][:300] if lines else "the renderer crashed")


def _record(policies: Mapping[str, Policy], config: EnvConfig, gif: Path, log: Path) -> None:
    # The alarm ends this process even if its parent is killed first.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(SECONDS)
    sys.stdout = sys.stderr = log.open("w", buffering=1)
    for descriptor in (1, 2):
        os.dup2(sys.stderr.fileno(), descriptor)
    os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
    torch.set_num_threads(1)  # The parent's thread pool does not survive the fork.
    from PIL import Image

    rendering = {"backend": "plain", "kwargs": config.kwargs | {"render_mode": "rgb_array"}}
    envs: Any = make_envs(config.model_copy(update=rendering), 1)
    (env,) = envs.envs
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise NoClipError(f"{config.id} has no rgb_array render mode")
    sampler = Sampler(policies, envs, SamplerSetup(0, STEPS_PER_FRAME, 1, explore=False))
    sampler.reset(0, once=True)
    frames: list[Image.Image] = []
    while len(frames) < FRAMES and not envs.finished.all():
        frame = Image.fromarray(env.render())
        frames.append(frame.reduce(-(-max(frame.size) // WIDTH)).quantize(COLOURS, Image.Quantize.FASTOCTREE))
        sampler.sample(len(frames))
    milliseconds = min(1000 * STEPS_PER_FRAME / (env.metadata.get("render_fps") or 30), 500)
    frames[0].save(gif, save_all=True, append_images=frames[1:], duration=milliseconds, loop=0)
    envs.close()
