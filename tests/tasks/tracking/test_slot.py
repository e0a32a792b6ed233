import threading
import time

from processes import eventually

from policyline.tasks.tracking import slot as slot_module
from policyline.tasks.tracking.run import HEARTBEAT_TAG
from policyline.tasks.tracking.slot import SLOT_TAG, close_dead_runs, training_slot
from policyline.tasks.tracking.store import client


def status(run_id):
    return client().get_run(run_id).info.status


def contend(name):
    got_slot = threading.Event()

    def take():
        with training_slot(name):
            got_slot.set()

    threading.Thread(target=take, daemon=True).start()
    return got_slot


def test_a_second_run_waits_for_the_first(name, caplog):
    with training_slot(name):
        got_slot = contend(name)
        eventually(lambda: "waiting" in caplog.text)
        assert not got_slot.is_set()
    assert got_slot.wait(60)


def test_a_run_is_dead_once_its_lock_is_free_and_not_before_however_silent(name, new_run):
    with training_slot(name) as slot:
        run_id = new_run(**{SLOT_TAG: slot, HEARTBEAT_TAG: "0"})
        close_dead_runs(name)
        assert status(run_id) == "RUNNING"
    client().set_tag(run_id, HEARTBEAT_TAG, time.time())
    close_dead_runs(name)
    assert status(run_id) == "FAILED"


def test_a_run_on_another_machine_holds_the_slot_until_its_heartbeat_stops(name, new_run, caplog, monkeypatch):
    monkeypatch.setattr(slot_module, "POLL_SECONDS", 0.05)
    elsewhere = new_run(**{SLOT_TAG: "another home", HEARTBEAT_TAG: str(time.time())})
    unrelated = new_run()
    got_slot = contend(name)
    eventually(lambda: "elsewhere" in caplog.text)
    assert not got_slot.is_set()
    client().set_tag(elsewhere, HEARTBEAT_TAG, time.time() - slot_module.SILENT_SECONDS)
    assert got_slot.wait(60)
    assert (status(elsewhere), status(unrelated)) == ("FAILED", "RUNNING")
