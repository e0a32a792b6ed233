"""One lock for each registered model, kept in the registry so that it holds across machines.

MLflow has no compare-and-swap, so each contender writes a tag of its own on the model and then reads them
all. It holds the lock if its tag is the only one; otherwise it withdraws and tries again. Of two
contenders at least one reads after both have written, so they never both hold it.

A waiter removes a tag that has not changed for a whole lease, timed on its own clock, so a killed holder
frees the lock and no two clocks need agree. The lock is meant to be held for a few registry calls.
"""

import random
import time
import uuid
from typing import Self

from mlflow import MlflowClient

PREFIX = "policyline.lock."
LEASE_SECONDS = 20.0
WAIT_SECONDS = 300.0


class LockLostError(TimeoutError):
    """The holder was out of touch for so long that another process may have taken the lock."""


class ModelLock:
    """A context manager. Call `confirm` just before each write that the lock protects."""

    def __init__(
        self, client: MlflowClient, name: str, lease: float = LEASE_SECONDS, wait: float = WAIT_SECONDS
    ) -> None:
        self._client, self._name, self._lease, self._wait = client, name, lease, wait
        self._key = PREFIX + uuid.uuid4().hex
        self._renewed = 0.0

    def __enter__(self) -> Self:
        deadline = time.monotonic() + self._wait
        first_seen: dict[tuple[str, str], float] = {}
        while not self._try_to_take(first_seen):
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process has held {self._name}'s lock for {self._wait:g} s")
            time.sleep(random.SystemRandom().uniform(0.05, 0.3))
        return self

    def __exit__(self, *error: object) -> None:
        self._client.delete_registered_model_tag(self._name, self._key)

    def confirm(self) -> None:
        """Starts a fresh lease, or raises `LockLostError` if the last one may have run out."""
        previous = self._renewed
        self._write()
        if time.time() - previous >= self._lease:
            raise LockLostError(f"lost {self._name}'s lock: it went unrenewed for {self._lease:g} s")

    def _try_to_take(self, first_seen: dict[tuple[str, str], float]) -> bool:
        asked = time.monotonic()
        if others := self._others():
            for key, value in others:
                if asked - first_seen.setdefault((key, value), time.monotonic()) > self._lease:
                    self._client.delete_registered_model_tag(self._name, key)
            return False
        self._write()
        if self._others():
            self._client.delete_registered_model_tag(self._name, self._key)
            return False
        return True

    def _others(self) -> list[tuple[str, str]]:
        tags = self._client.get_registered_model(self._name).tags
        return [(key, value) for key, value in tags.items() if key.startswith(PREFIX) and key != self._key]

    def _write(self) -> None:
        # Wall time, because the monotonic clock stands still while a machine sleeps.
        started = time.time()
        self._client.set_registered_model_tag(self._name, self._key, repr(started))
        self._renewed = started
