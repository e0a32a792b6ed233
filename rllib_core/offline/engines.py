"""Runs numbered jobs in this process or through Ray Data, with the same results in the same order."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from policyline.rllib_core.cluster import connected
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.config import DataConfig

T = TypeVar("T")
Job = Callable[[int], Iterable[T]]


class LocalEngine:
    name = "local"

    def running(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def stream(self, job: Job[T], count: int, evaluating: bool = False) -> Iterator[T]:
        """All that `job(0)` yields, then all that `job(1)` does, and so on."""
        for index in range(count):
            yield from job(index)


@dataclass(frozen=True)
class RayEngine:
    evaluators: int | None
    gpus: float
    name = "ray"

    def running(self) -> AbstractContextManager[Any]:
        return connected()

    def stream(self, job: Job[T], count: int, evaluating: bool = False) -> Iterator[T]:
        """The same, as Ray tasks or, when `evaluating`, on a pool of actors that each load `job` once."""
        if not count:
            return
        with connected() as ray:
            from ray import cloudpickle, data

            logging.getLogger("ray.data").setLevel(logging.ERROR)
            context = data.DataContext.get_current()
            context.enable_progress_bars = context.print_on_execution_start = False
            context.execution_options.preserve_order = True
            jobs: Any = data.from_items([{"index": index} for index in range(count)], override_num_blocks=count)
            # As bytes, the job reaches the evaluators by value and is rebuilt only where it runs.
            shipped = ray.put(cloudpickle.dumps(job))
            if evaluating:
                # Ray offers no other way to set max_restarts.
                warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
                results = jobs.map_batches(
                    _Worker,
                    fn_constructor_args=([shipped],),
                    batch_size=1,
                    compute=data.ActorPoolStrategy(size=self._pool_size(ray.cluster_resources(), count)),
                    # Evaluators that reserved CPUs would wait for ever behind samplers and learners.
                    num_cpus=0,
                    num_gpus=self.gpus,
                    # Ray Data's default restarts for ever an evaluator that runs out of memory.
                    max_restarts=0,
                )
            else:
                results = jobs.map_batches(_work_once, fn_args=([shipped],), batch_size=1, num_cpus=1)
            for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                for cell in batch["result"]:
                    result = cloudpickle.loads(cell.as_buffer())
                    if isinstance(result, InputError):
                        raise result
                    yield result

    def _pool_size(self, resources: dict[str, float], count: int) -> int:
        gpus = resources.get("GPU", 0)
        most = int(gpus / self.gpus) if self.gpus else int(resources.get("CPU", 1))
        size = min(self.evaluators or max(most, 1), count)
        if size * self.gpus > gpus:
            raise InputError(
                f"{size} evaluators with data.evaluator_gpus={self.gpus:g} need more than Ray's {gpus:g} GPUs"
            )
        return size


class _Worker:
    def __init__(self, shipped: list[Any]) -> None:
        import ray

        self._job = ray.cloudpickle.loads(ray.get(shipped[0]))

    def __call__(self, batch: dict[str, Any]) -> Iterator[pa.Table]:
        try:
            for index in batch["index"]:
                yield from map(_as_block, self._job(int(index)))
        except InputError as error:
            # As a result it keeps its type and its place in the order, and gains no Ray traceback.
            yield _as_block(error)


def _work_once(batch: dict[str, Any], shipped: list[Any]) -> Iterator[pa.Table]:
    yield from _Worker(shipped)(batch)


def _as_block(result: Any) -> pa.Table:
    from ray import cloudpickle

    return pa.table({"result": pa.array([cloudpickle.dumps(result)], pa.large_binary())})


Engine = LocalEngine | RayEngine


def choose_engine(config: DataConfig, file_bytes: int) -> Engine:
    """Ray takes seconds to start, so `auto` keeps it for logs on the scale of memory."""
    use_ray = config.engine == "ray"
    if config.engine == "auto":
        import psutil

        asked = config.evaluators is not None or config.evaluator_gpus > 0
        use_ray = asked or file_bytes > psutil.virtual_memory().total / 4
    return RayEngine(config.evaluators, config.evaluator_gpus) if use_ray else LocalEngine()
