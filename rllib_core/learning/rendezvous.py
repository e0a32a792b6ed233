"""How the learners find each other: through Ray's key-value store, so with no file or port of their own."""

import os
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Self

import psutil
import torch.distributed

from policyline.rllib_core.learning.ranks import Ranks

_TIMEOUT = timedelta(minutes=10)


def _table() -> Any:
    from ray.experimental import internal_kv

    return internal_kv


class Rendezvous(torch.distributed.Store):
    """The keys of one group. Torch's own store listens on every interface, and asks DNS about its peers."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def join(self, ranks: Ranks, device: str) -> None:
        """Returns once all have joined. Keep this object for as long as the process group."""
        import ray

        address = ray.util.get_node_ip_address()
        for interface, own in psutil.net_if_addrs().items():
            if any(one.address == address for one in own):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
        backend = "nccl" if device == "cuda" else "gloo"
        torch.distributed.init_process_group(
            backend, store=self, rank=ranks.rank, world_size=ranks.size, timeout=_TIMEOUT
        )

    def clear(self) -> None:
        _table()._internal_kv_del(self._key(""), del_by_prefix=True)

    def set(self, key: str, value: str | bytes) -> None:
        _table()._internal_kv_put(self._key(key), value)

    def get(self, key: str) -> bytes:
        self.wait([key])
        return _table()._internal_kv_get(self._key(key))

    def check(self, keys: Sequence[str]) -> bool:
        return all(_table()._internal_kv_exists(self._key(key)) for key in keys)

    def wait(self, keys: Sequence[str], timeout: timedelta = _TIMEOUT) -> None:
        deadline = time.monotonic() + timeout.total_seconds()
        while not self.check(keys):
            if time.monotonic() > deadline:
                raise TimeoutError(f"a learner did not join within {timeout}")
            time.sleep(0.02)

    def delete_key(self, key: str) -> bool:
        return bool(_table()._internal_kv_del(self._key(key)))

    def clone(self) -> Self:
        return self

    def _key(self, key: str) -> str:
        return f"policyline/{self.name}/{key}"
