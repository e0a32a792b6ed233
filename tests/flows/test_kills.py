import random

import pytest
from kill_and_resume import kill_and_resume


@pytest.mark.slow
@pytest.mark.parametrize(("moment", "offline"), [("checkpoint", False), ("training", True), ("registration", False)])
def test_a_killed_run_resumes_exactly_and_registers_one_version(tmp_path, moment, offline):
    assert kill_and_resume(tmp_path, moment, offline, random.Random(0)) > 0
