import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_tutorials_commands_improve_the_shop_and_roll_it_back(tmp_path, prefect_server):
    shutil.copytree(REPOSITORY / "examples/offers", tmp_path, dirs_exist_ok=True)
    script = "".join(re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/tutorial.md").read_text(), re.DOTALL))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | prefect_server.client_settings | {"PATH": path, "POLICYLINE_HOME": str(tmp_path / ".policyline")}

    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=900)
    print(done.stdout, done.stderr)
    assert done.returncode == 0

    assert "models:/offers/2: promoted" in done.stdout
    *before, rolled_back, promoted = map(float, re.findall(r"mean profit (\S+)", done.stdout))
    assert [*before, rolled_back] == pytest.approx([0.39] * 4, abs=0.03)
    assert promoted > 0.7
