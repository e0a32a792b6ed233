import re
import runpy
from pathlib import Path

import pytest

from policyline.rllib_core.training.spec_file import load_spec

ROOT = Path(__file__).parents[2]
each_page = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)


def test_the_spec_reference_is_current():
    reference = runpy.run_path(ROOT / "infra/spec_reference.py")["reference"]()
    assert (ROOT / "docs/spec.md").read_text() == reference, "run: python infra/spec_reference.py > docs/spec.md"


@each_page
def test_the_files_that_a_page_names_exist(page):
    paths = re.findall(r"\b(?:benchmarks|examples|infra|tests)/[\w/]+\.\w+", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


@each_page
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/**/*.yaml")), ids=lambda path: path.stem)
def test_examples_are_valid_specs(path):
    assert load_spec(path).name
