"""Steps plain environments on several cores. Each keeps its own seed, so the results are those of one process."""

import logging
import mmap
import os
import pickle
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from multiprocessing.connection import Connection, Pipe
from typing import Any

import numpy as np

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.spaces import Arrays, leaves
from policyline.rllib_core.sampling.config import DEFAULT_POLICY, EnvConfig
from policyline.rllib_core.sampling.envs import EnvError, Envs, Seats, Transition
from policyline.rllib_core.sampling.factory import make_env
from policyline.rllib_core.sampling.plain import PlainEnvs

logger = logging.getLogger(__name__)

_SPIN_SECONDS = 0.0005
"""Waking a sleeping process takes longer than a cheap step, so each side polls this long before it sleeps."""


class _Line:
    """One end of a pipe. An empty message, the common one, means "step" or "stepped"."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    def send(self, message: Any = None) -> None:
        self.connection.send_bytes(b"" if message is None else pickle.dumps(message))

    def receive(self) -> Any:
        deadline = time.perf_counter() + _SPIN_SECONDS
        while not self._poll.poll(0) and time.perf_counter() < deadline:
            os.sched_yield()
        data = self.connection.recv_bytes()
        return pickle.loads(data) if data else None


def _share(file: int, seats: Seats, count: int, rows: slice) -> tuple[Transition, Arrays]:
    """Some rows of a transition and of actions, both laid out in the shared `file`."""
    blank = Transition.blank(seats, count)
    actions = {leaf.name: leaf.blank(count) for leaf in leaves(seats.action_space, "action")}
    like = [*blank.obs.values(), *blank[1:5], *actions.values()]
    offsets = np.cumsum([0, *(-(-array.nbytes // 64) * 64 for array in like)]).tolist()
    os.ftruncate(file, offsets[-1])
    memory = mmap.mmap(file, offsets[-1])
    views = (np.ndarray(one.shape, one.dtype, memory, start)[rows] for one, start in zip(like, offsets, strict=False))
    obs = {name: next(views) for name in blank.obs}
    return Transition(obs, next(views), next(views), next(views), next(views)), {name: next(views) for name in actions}


class ProcessEnvs(Envs):
    """This process steps the first share of `plain`'s environments, and `helpers` others a share each."""

    def __init__(self, plain: PlainEnvs, config: EnvConfig, helpers: int) -> None:
        self.seats, self.count = plain.seats, plain.count
        seats = self.seats[DEFAULT_POLICY]
        bounds = [-(-self.count * share // (helpers + 1)) for share in range(helpers + 2)]
        own, *self._shares = (slice(*pair) for pair in pairwise(bounds))
        self._config, self._memory = config, tempfile.TemporaryFile()  # noqa: SIM115
        self._now, self._actions = _share(self._memory.fileno(), seats, self.count, slice(None))
        now, self._own_actions = _share(self._memory.fileno(), seats, self.count, own)
        self._own = PlainEnvs(plain.envs[own], 0, now)
        self._helpers: list[tuple[subprocess.Popen[bytes], _Line]] = []
        self._intact = False
        try:
            self._start()
        except BaseException:
            self._stop()
            raise
        for env in plain.envs[own.stop :]:
            env.close()

    def reset(self, seeds: Sequence[int], once: bool = False) -> dict[str, Arrays]:
        assert not once, "only training steps environments in other processes"
        if not self._intact:
            self._stop()
            self._start()
        for rows, (_, line) in zip(self._shares, self._helpers, strict=True):
            line.send(list(seeds[rows]))
        self._intact = False
        self._own.reset(seeds[: self._own.count])
        self._collect()
        return {DEFAULT_POLICY: self._now.obs}

    def step(self, actions: Mapping[str, Arrays]) -> dict[str, Transition]:
        for name, column in actions[DEFAULT_POLICY].items():
            self._actions[name][...] = column
        self._intact = False
        for _, line in self._helpers:
            with suppress(ConnectionError):
                line.send()
        finals = [*self._own.step({DEFAULT_POLICY: self._own_actions})[DEFAULT_POLICY].finals, *self._collect()]
        return {DEFAULT_POLICY: self._now._replace(finals=finals) if finals else self._now}

    def close(self) -> None:
        self._stop()
        self._own.close()
        self._memory.close()

    def _start(self) -> None:
        for rows in self._shares:
            ours, theirs = Pipe()
            files = theirs.fileno(), self._memory.fileno()
            # In a session of its own, a helper outlasts Ctrl-C long enough for the run to save. It exits when
            # its pipe closes, so also when this process is killed.
            command = [sys.executable, "-P", "-m", __name__, *map(str, files)]
            process = subprocess.Popen(command, pass_fds=files, stdout=2, start_new_session=True)
            theirs.close()
            self._helpers.append((process, line := _Line(ours)))
            line.send(sys.path)
            line.send((self._config, self.count, rows))
        self._collect()

    def _stop(self) -> None:
        for process, line in self._helpers:
            line.connection.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()
            process.wait()
        self._helpers = []

    def _collect(self) -> list[tuple[int, Arrays]]:
        finals = []
        for rows, (_, line) in zip(self._shares, self._helpers, strict=True):
            try:
                reply = line.receive()
            except (EOFError, ConnectionError):
                raise EnvError(f"the process of envs {rows.start} to {rows.stop - 1} died") from None
            if isinstance(reply, Exception):
                raise reply
            if reply:
                finals += [(rows.start + index, last) for index, last in reply]
        self._intact = True
        return finals


def spread(envs: Envs, config: EnvConfig, helpers: int) -> Envs:
    """`envs` over `helpers` more processes, if they are plain ones that another process can make."""
    if helpers < 1 or not isinstance(envs, PlainEnvs):
        return envs
    try:
        return ProcessEnvs(envs, config, helpers)
    except (InputError, EnvError, pickle.PicklingError, AttributeError) as error:
        logger.warning("Environments step in one process, because another could not make them: %s", error)
        return envs


def _serve(line: _Line, memory: int) -> None:
    sys.path[:] = line.receive()
    config, count, rows = line.receive()
    try:
        copies = [make_env(config) for _ in range(rows.start, rows.stop)]
        now, actions = _share(memory, Seats(copies[0].observation_space, copies[0].action_space), count, rows)
        envs = PlainEnvs(copies, rows.start, now)
        line.send()
        with suppress(EOFError, ConnectionError):
            while True:
                if (seeds := line.receive()) is not None:
                    envs.reset(seeds)
                    line.send()
                else:
                    line.send(envs.step({DEFAULT_POLICY: actions})[DEFAULT_POLICY].finals or None)
        envs.close()
    except (InputError, EnvError) as error:
        line.send(error)


if __name__ == "__main__":
    _serve(_Line(Connection(int(sys.argv[1]))), int(sys.argv[2]))
