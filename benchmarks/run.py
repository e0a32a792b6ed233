"""Measures policyline beside its peers, and writes the tables and plots of docs/performance.md.

Name sections to measure only those, as in `run.py serving training:D,E`. The others keep their stored samples.
"""

import argparse
import importlib
import json
import os
import tempfile
from pathlib import Path

os.environ.update(DO_NOT_TRACK="1", ORT_DISABLE_TELEMETRY="1", MLFLOW_DISABLE_TELEMETRY="true")

RESULTS = Path(__file__).with_name("results.json")
PAGE = Path(__file__).resolve().parents[1] / "docs/performance.md"
SECTIONS = (
    "training",
    "whole_runs",
    "orchestration",
    "startup",
    "readers",
    "offline",
    "estimators",
    "serving",
    "checkpoints",
    "scaling",
    "quality",
)
"""Each is a module with `measure(scratch, passes, *rows)` and `render(results)`, and perhaps `plot(results)`."""


def filled(page, results):
    """The page with each section's table between its two marks."""
    for name, own in results.items():
        before, mark, rest = page.partition(f"<!-- {name} -->\n")
        page = f"{before}{mark}{importlib.import_module(name).render(own)}\n{rest[rest.index('<!-- end -->') :]}"
    return page


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=SECTIONS, help=", ".join(SECTIONS))
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--scratch", type=Path, help="a folder to keep compiled updates and made-up logs in")
    options = parser.parse_args()
    results = json.loads(RESULTS.read_text())
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.scratch or Path(temporary)).resolve()
        scratch.mkdir(exist_ok=True)
        for name, _, rows in (section.partition(":") for section in options.sections):
            if name not in SECTIONS:
                parser.error(f"there is no section called {name}")
            module = importlib.import_module(name)
            found = module.measure(scratch, options.passes, *(rows.split(",") if rows else ()))
            found = json.loads(json.dumps(found), parse_float=lambda text: float(f"{float(text):.4g}"))
            results[name] = results.get(name, {}) | found if rows else found
            RESULTS.write_text(json.dumps(results) + "\n")
            PAGE.write_text(filled(PAGE.read_text(), results))
            if hasattr(module, "plot"):
                module.plot(results[name]).savefig(PAGE.parent / f"images/{name}.png", dpi=110)
            print(module.render(found), flush=True)


if __name__ == "__main__":
    main()
