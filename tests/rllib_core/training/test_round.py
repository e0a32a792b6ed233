"""The three stages and their queues, in one process."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import eventually
from sharding import assert_same_state
from specs import state_of
from wayward import ITERATION_STEPS, wayward_spec

from policyline.rllib_core.training.metrics import Metrics
from policyline.rllib_core.training.trainer import Trainer


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert {thread for thread in set(threading.enumerate()) - before if "ThreadPool" in thread.name} == set()


def test_a_starved_learner_waits_and_the_summary_blames_sampling(tmp_path):
    (tmp_path / "stall").touch()
    with Trainer(wayward_spec(tmp_path)) as trainer:
        trainer.run()
    assert trainer.metrics.counts["total/updates"] == 6 * 4
    assert trainer.seconds["wait"] >= 0.9
    trainer.metrics.seconds.update(learn=0.5, load=0.1)
    assert trainer.bottleneck == "sample"


@pytest.mark.parametrize("stage", ["sample", "load", "learn"])
def test_a_bad_batch_in_any_stage_ends_the_round_and_its_retry_loses_nothing(tmp_path, stage):
    spec = wayward_spec(tmp_path, "algorithm.lag=2")
    with Trainer(spec) as trainer:
        trainer.start()
        trainer.run_round()
        trainer.save(tmp_path / "checkpoint")
        owner = trainer.pipeline.source if stage == "sample" else trainer.pipeline.learners
        working = getattr(owner, stage)

        def failing(iteration, *arguments):
            if iteration == 3:
                raise OSError("a bad batch")
            return working(iteration, *arguments)

        setattr(owner, stage, failing)
        with pytest.raises(OSError, match="a bad batch"):
            trainer.run_round()
        setattr(owner, stage, working)
        trainer.restore(tmp_path / "checkpoint")
        trainer.run()
        retried = state_of(trainer)
    with Trainer(spec) as resumed:
        resumed.restore(tmp_path / "checkpoint")
        resumed.run()
        assert_same_state(retried, state_of(resumed))


def test_an_abort_wakes_stages_that_are_waiting(tmp_path):
    with Trainer(wayward_spec(tmp_path)) as trainer, ThreadPoolExecutor(2) as threads:
        trainer.start()
        round_ = trainer.next_round()
        waiting = [threads.submit(round_.load), threads.submit(round_.learn)]
        eventually(lambda: all(stage.running() for stage in waiting))
        round_.abort()
        assert [stage.result(60) for stage in waiting] == [None, None]


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_the_sampler_runs_no_further_ahead_than_the_lag(tmp_path, lag):
    tickets = []
    with Trainer(wayward_spec(tmp_path, f"algorithm.lag={lag}", "round.iterations=6")) as trainer:
        trainer.start()
        round_ = trainer.next_round()
        round_.on_iteration = lambda ticket, outcome: tickets.append(ticket)
        with ThreadPoolExecutor(2) as threads:
            threads.submit(round_.sample), threads.submit(round_.load)
            try:
                eventually(lambda: trainer.pipeline.iteration > lag)
                time.sleep(0.2)
                assert trainer.pipeline.iteration == lag + 1
            finally:
                round_.learn()
    assert [(ticket.iteration, ticket.lag) for ticket in tickets] == [(k, min(k, lag)) for k in range(6)]
    assert max(ticket.queue_depth for ticket in tickets) <= lag


def test_steps_are_counted_once_however_often_they_are_reused_and_every_stage_is_timed(tmp_path):
    seen = {}
    spec = wayward_spec(tmp_path, "algorithm.epochs=5", "algorithm.lag=1")
    with Trainer(spec, on_metrics=lambda values, step: seen.update(values, step=step)) as trainer:
        trainer.run()
    assert seen["step"] == trainer.steps == 6 * ITERATION_STEPS
    assert (seen["total/updates"], seen["pipeline/lag"]) == (6 * 5 * 2, 1)
    assert all(seen[f"iteration_seconds/{stage}"] > 0 for stage in ("sample", "load", "wait", "learn"))
    assert seen["iteration_seconds/all_reduce"] == 0


@pytest.mark.parametrize(("all_reduce", "warnings"), [(4.0, 0), (7.0, 1)])
def test_an_all_reduce_that_dominates_draws_one_warning(caplog, all_reduce, warnings):
    metrics = Metrics(None)
    metrics.seconds.update(learn=10.0, all_reduce=all_reduce)
    metrics.warn_of_overhead()
    metrics.warn_of_overhead()
    assert caplog.text.count("all-reduce takes 70%") == len(caplog.records) == warnings
