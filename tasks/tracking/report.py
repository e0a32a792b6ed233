"""Keeps a run's report in MLflow, and reads the curve that it shows."""

from markdown_it import MarkdownIt

from policyline.tasks.tracking.store import client

REPORT = "report.html"
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>Run report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1e293b; background: white }}
body {{ max-width: 660px; margin: 1.5em auto; padding: 0 1em }}
h1 {{ font-size: 1.5em }} h2 {{ font-size: 1.15em; margin: 1.6em 0 .4em }} img {{ max-width: 100% }}
table {{ border-collapse: collapse }}
th, td {{ padding: .25em 1.5em .25em 0; border-bottom: 1px solid #e2e8f0; text-align: left }}
pre {{ background: #f1f5f9; padding: .8em; border-radius: 6px; font-size: 13px; white-space: pre-wrap }}
</style></head><body>
{}</body></html>
"""


def metric_points(run_id: str, key: str) -> dict[int, float]:
    """A metric by step. Where a resumed run repeated a step, the later value stands."""
    history = sorted(client().get_metric_history(run_id, key), key=lambda point: (point.step, point.timestamp))
    return {point.step: point.value for point in history}


def log_report(run_id: str, markdown: str) -> None:
    """Stores the report as one self-contained page."""
    renderer = MarkdownIt("commonmark", {"html": False}).enable("table")
    # The report links to nothing, and its only images are the ones that it embeds.
    renderer.validateLink = lambda url: url.startswith("data:image/")  # type: ignore[method-assign]
    client().log_text(run_id, _PAGE.format(renderer.render(markdown)), REPORT)
