import subprocess
import sys
from pathlib import Path

# In a process of its own, since the benchmarks' modules have names that other tests give to a user's.
CHECK = """
import json
from run import PAGE, RESULTS, SECTIONS, filled

results, page = json.loads(RESULTS.read_text()), PAGE.read_text()
marked = all(f"<!-- {name} -->" in page for name in SECTIONS)
print(set(results) == set(SECTIONS), marked, filled(page, results) == page)
"""


def test_the_performance_page_shows_the_stored_samples_of_every_section():
    found = subprocess.check_output(
        [sys.executable, "-c", CHECK], cwd=Path(__file__).parents[2] / "benchmarks", text=True
    )
    assert found.split() == ["True"] * 3
