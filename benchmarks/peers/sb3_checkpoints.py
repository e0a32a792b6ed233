"""Seconds for SB3 to save and load DQN with a full replay: `sb3_checkpoints.py REPLAYS_JSON FOLDER`."""

import json
import sys
import tempfile

from samples import timed
from stable_baselines3 import DQN


def times(name, env, rows):
    policy = "CnnPolicy" if "Frames" in env else "MlpPolicy"
    model = DQN(policy, env, buffer_size=rows, policy_kwargs={"net_arch": [64, 64]})
    replay = model.replay_buffer
    for column in (replay.observations, replay.next_observations, replay.actions, replay.rewards):
        column.fill(1)
    replay.full = True
    with tempfile.TemporaryDirectory(dir=sys.argv[2]) as folder:
        save = timed(lambda: (model.save(f"{folder}/model"), model.save_replay_buffer(f"{folder}/replay")))
        load = timed(lambda: DQN.load(f"{folder}/model").load_replay_buffer(f"{folder}/replay"))
    return {f"Saving {name}": save, f"Restoring {name}": load}


replays = json.loads(sys.argv[1])
print(json.dumps({case: seconds for name, own in replays.items() for case, seconds in times(name, *own).items()}))
