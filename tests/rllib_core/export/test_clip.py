import os
import time

import gymnasium
import pytest
from exported import VECTOR, build_policy

from policyline.rllib_core.export import clip
from policyline.rllib_core.sampling.config import EnvConfig


class Faulty(gymnasium.Env):
    observation_space, action_space = VECTOR, gymnasium.spaces.Discrete(3)

    def __init__(self, fault, render_mode=None):
        self.fault, self.metadata = fault, {"render_modes": [] if fault == "none" else ["rgb_array"]}

    def reset(self, seed=None, options=None):
        return VECTOR.sample(), {}

    def render(self):
        if self.fault == "raise":
            raise RuntimeError("no display")
        os._exit(134) if self.fault == "abort" else time.sleep(60)


gymnasium.register("FaultyRenderer-v0", Faulty)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("none", "no rgb_array render mode"), ("raise", "^no display$"), ("abort", "crashed"), ("hang", "within 1 s")],
)
def test_a_renderer_that_fails_in_any_way_gives_a_reason_and_harms_nothing(monkeypatch, fault, reason):
    if fault == "hang":
        monkeypatch.setattr(clip, "SECONDS", 1)
    with pytest.raises(clip.NoClipError, match=reason):
        clip.record_clip({"default": build_policy()}, EnvConfig(id="FaultyRenderer-v0", kwargs={"fault": fault}))
