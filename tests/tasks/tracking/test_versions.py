import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from mlflow import MlflowClient

from policyline.rllib_core.errors import InputError
from policyline.tasks.tracking import aliases, versions
from policyline.tasks.tracking.registry import champion_uri, pinned_uri
from policyline.tasks.tracking.store import client, experiment_id

WRITES = (
    "create_registered_model",
    "create_model_version",
    "update_model_version",
    "set_model_version_tag",
    "set_registered_model_alias",
)


def logged(name, skill):
    run = client().create_run(experiment_id(name))
    model = client().create_logged_model(run.info.experiment_id, name, run.info.run_id, {"skill": str(skill)})
    return f"models:/{model.model_id}"


def finish(name, model_uri, while_comparing=lambda: None):
    """Registers a model and judges it by its skill tag."""
    version = versions.register(name, model_uri, None)

    def skill(number):
        return float(client().get_model_version(name, number).tags["skill"]) if number else 0

    def compare(champion):
        while_comparing()
        return {
            "verdict": "promoted" if skill(version) > skill(champion) else "rejected",
            "reason": "By skill.",
        }

    return versions.judge(name, version, compare)["action"]


def run(name, skill):
    return finish(name, logged(name, skill))


def standing(name):
    status = aliases.status(name)
    return status["champion"], status["challenger"]


def history(name, version):
    return [entry["action"] for entry in aliases.decisions(client().get_model_version(name, version))]


def test_every_version_becomes_challenger_and_only_a_better_one_champion(name):
    assert champion_uri(name) is None
    assert (run(name, -1), standing(name)) == ("rejected", (None, 1))
    assert (run(name, 5), standing(name)) == ("promoted", (2, 2))
    assert (run(name, 4), standing(name)) == ("rejected", (2, 3))
    assert champion_uri(name) == pinned_uri(f"models:/{name}@champion") == f"models:/{name}/2"
    assert pinned_uri(f"models:/{name}/latest") == f"models:/{name}/3"
    (decision,) = aliases.decisions(client().get_model_version(name, 3))
    assert (decision["champion"], decision["comparison"]["verdict"]) == (2, "rejected")


def test_a_run_that_beat_the_old_champion_must_also_beat_one_crowned_meanwhile(name):
    run(name, 1)
    overtaking = iter([lambda: run(name, 9), lambda: None])
    assert finish(name, logged(name, 5), lambda: next(overtaking)()) == "rejected"
    assert standing(name)[0] == 3


def test_runs_that_finish_together_leave_the_best_as_champion(name):
    models = [logged(name, skill) for skill in (3, 9, 1, 5)]
    together = threading.Barrier(len(models))

    def race(model):
        waits = iter([together.wait])
        finish(name, model, lambda: next(waits, lambda: None)())

    with ThreadPoolExecutor(len(models)) as pool:
        list(pool.map(race, models))
    assert client().get_model_version_by_alias(name, "champion").tags["skill"] == "9"


class Killed(BaseException):
    pass


def killed_after(writes, monkeypatch, action):
    """Stops `action` dead after this many registry writes. False if it needed fewer."""
    count = itertools.count(1)

    def counting(write):
        def wrapper(*arguments, **keywords):
            result = write(*arguments, **keywords)
            if next(count) == writes:
                raise Killed
            return result

        return wrapper

    with monkeypatch.context() as patch:
        for method in WRITES:
            patch.setattr(MlflowClient, method, counting(getattr(MlflowClient, method)))
        try:
            action()
        except Killed:
            return True
    return False


def test_stopped_after_any_write_a_repeat_leaves_one_version_and_a_way_back(name, monkeypatch):
    for writes in itertools.count(1):
        each = f"{name}-{writes}"
        run(each, 1)
        model = logged(each, 2)
        killed = killed_after(writes, monkeypatch, lambda: finish(each, model))  # noqa: B023

        assert finish(each, model) == "promoted"
        assert len(client().search_model_versions(f"name = '{each}'")) == 2
        assert standing(each) == (2, 2)
        assert aliases.rollback(each, "") == 1
        if not killed:
            break
    assert writes > 5


def test_repeating_a_finished_registration_moves_nothing(name):
    model = logged(name, 1)
    finish(name, model)
    run(name, 2)
    assert finish(name, model) == "promoted"
    assert standing(name) == (2, 2)


def test_after_a_rollback_the_alias_stays_put_until_a_promote(name):
    run(name, 1), run(name, 2)
    aliases.rollback(name, "It crashed in production")
    assert (run(name, 3), standing(name)) == ("held", (1, 3))

    aliases.promote(name, None, "")
    assert standing(name) == (3, 3)
    assert run(name, 4) == "promoted"
    assert [history(name, version) for version in (1, 2, 3)] == [
        ["promoted", "restore"],
        ["promoted", "rollback"],
        ["held", "promote"],
    ]


def test_promoting_the_champion_itself_only_ends_the_hold(name):
    run(name, 1), run(name, 2)
    aliases.rollback(name, "")
    aliases.promote(name, 1, "")
    assert (standing(name)[0], aliases.status(name)["held"]) == (1, None)


def test_a_rollback_during_a_comparison_is_not_delayed_or_undone(name):
    run(name, 1), run(name, 2)
    rollbacks = iter([lambda: aliases.rollback(name, ""), lambda: None])
    assert finish(name, logged(name, 3), lambda: next(rollbacks)()) == "held"
    assert standing(name) == (1, 3)


def test_rollbacks_walk_back_through_former_champions_that_still_exist(name):
    for skill in (1, 2, 0, 3, 4):
        run(name, skill)
    client().delete_model_version(name, 2)
    assert [aliases.rollback(name, ""), aliases.rollback(name, "")] == [4, 1]
    with pytest.raises(InputError, match="no earlier champion"):
        aliases.rollback(name, "")


def test_what_does_not_exist_is_refused_by_name(name):
    run(name, -1)
    for request, message in [
        (lambda: aliases.status("absent"), "no model is registered as 'absent'"),
        (lambda: aliases.promote(name, 7, ""), "has no version 7"),
        (lambda: aliases.promote(name, 1, "x" * 501), "the limit is 500"),
        (lambda: pinned_uri(f"models:/{name}@champion"), "has no @champion"),
        (lambda: pinned_uri(f"models:/{name}/9"), "has no version 9"),
        (lambda: pinned_uri(f"runs:/{'0' * 32}"), "does not exist"),
        (lambda: pinned_uri(name), "give models:/NAME@champion"),
    ]:
        with pytest.raises(InputError, match=message):
            request()
    assert standing(name) == (None, 1)
