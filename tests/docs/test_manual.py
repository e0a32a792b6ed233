import re
import runpy
from pathlib import Path

import pytest

from policyline.rllib_core.training.spec_file import load_spec

ROOT = Path(__file__).parents[2]


def test_the_spec_reference_is_current():
    reference = runpy.run_path(ROOT / "infra/spec_reference.py")["reference"]()
    assert (ROOT / "docs/spec.md").read_text() == reference, "run: python infra/spec_reference.py > docs/spec.md"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/**/*.yaml")), ids=lambda path: path.stem)
def test_examples_are_valid_specs(path):
    assert load_spec(path).name
