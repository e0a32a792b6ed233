"""The report stage: one Markdown text, shown as a Prefect artifact and as a page in MLflow."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prefect.artifacts import create_markdown_artifact

from policyline.rllib_core.algorithms.saved import load_policy
from policyline.rllib_core.export.clip import NoClipError, record_clip
from policyline.rllib_core.training.metrics import metric_name
from policyline.rllib_core.training.spec import Spec
from policyline.tasks.register import Registration
from policyline.tasks.stage import stage
from policyline.tasks.tracking import charts
from policyline.tasks.tracking.address import tracking_uri, without_credentials
from policyline.tasks.tracking.charts import number
from policyline.tasks.tracking.registry import fetch_policy
from policyline.tasks.tracking.report import log_report, metric_points

ONLINE_CURVE = "episode/return", "The mean return of training episodes, which explore.", "environment steps"
OFFLINE_CURVE = "learn/loss", "The loss on the training logs.", "updates"


@stage
def write_report(
    spec: Spec,
    run_id: str,
    checkpoint_uri: str,
    registrations: Sequence[Registration],
    seconds: Mapping[str, float],
) -> None:
    """Reports on a finished run: its verdicts, learning curves, time and a clip."""
    blocks: list[str] = []
    for registration in registrations:
        blocks += _verdict(registration)
        blocks += _learning(spec, run_id, registration.policy_id)
        blocks += _loading(registration)
    blocks += _clip(spec, checkpoint_uri, registrations[0].policy_id)
    blocks += _time(seconds)
    markdown = "\n\n".join(blocks)
    log_report(run_id, markdown)
    key = re.sub("[^a-z0-9]+", "-", f"{spec.name.lower()}-report").strip("-")
    outcome = ", ".join(f"{each.name} version {each.version}: {each.verdict}" for each in registrations)
    create_markdown_artifact(markdown, key, _text(outcome))


def _verdict(registration: Registration) -> Iterator[str]:
    yield f"# {_text(registration.name)} version {registration.version}: {registration.verdict}"
    yield _text(registration.reason)
    comparison = registration.comparison
    if comparison is None or comparison["challenger"] is None or comparison["rival"] is None:
        return
    rival = comparison["rival_name"].removeprefix("the ").capitalize()
    rival += f" (v{registration.compared_with})" if registration.compared_with else ""
    estimates = {
        f"Challenger (v{registration.version})": comparison["challenger"],
        rival: comparison["rival"],
    }
    yield _chart("Returns with their intervals", charts.intervals({n: _span(e) for n, e in estimates.items()}))
    rows = [f"| {name} | {number(each['value'])} | {_interval(each)} |" for name, each in estimates.items()]
    yield "\n".join(["| Policy | Mean return | 95% interval |", "|:--|:--|:--|", *rows])
    basis = "fresh episodes each" if comparison["basis"] == "rollouts" else "held-out logged episodes"
    episodes, discount = comparison["episodes"], comparison["discount"]
    yield f"Compared in pairs on {episodes:,} {basis}, with a discount of {discount:g}."


def _span(estimate: Mapping[str, Any]) -> tuple[float, float, float]:
    low, value, high = estimate["low"], estimate["value"], estimate["high"]
    return (value, value, value) if low is None or high is None else (low, value, high)


def _interval(estimate: Mapping[str, Any]) -> str:
    low, high = estimate["low"], estimate["high"]
    return "unknown" if low is None or high is None else f"{number(low)} to {number(high)}"


def _learning(spec: Spec, run_id: str, policy_id: str) -> Iterator[str]:
    yield "## Learning curve"
    metric, caption, x_label = OFFLINE_CURVE if spec.offline else ONLINE_CURVE
    points = metric_points(run_id, metric_name(policy_id, metric))
    if not points:
        yield f"The run logged no `{metric}`."
        return
    yield caption
    yield _chart(caption, charts.curve(list(points), list(points.values()), x_label))


def _loading(registration: Registration) -> Iterator[str]:
    store = without_credentials(tracking_uri())
    yield "## Load it"
    yield (
        f"```python\nimport mlflow\n\nmlflow.set_tracking_uri({store!r})\n"
        f"policy = mlflow.pyfunc.load_model({registration.model_uri!r})\n"
        "print(policy.predict(policy.input_example))\n```"
    )
    yield f"A service should load `models:/{registration.name}@champion`, which follows promotions."


def _clip(spec: Spec, checkpoint_uri: str, policy_id: str) -> Iterator[str]:
    if spec.env is None or not spec.export.clip:
        return
    folders = fetch_policy(checkpoint_uri, policy_id).folders
    try:
        gif = record_clip({each: load_policy(folder).policy for each, folder in folders.items()}, spec.env)
    except NoClipError as reason:
        yield _text(f"There is no clip: {reason}")
    else:
        yield "## The policy at work"
        yield _image("The start of a greedy episode", "gif", gif)


def _time(seconds: Mapping[str, float]) -> Iterator[str]:
    spent = {stage: value for stage, value in seconds.items() if value}
    yield "## Time per stage"
    yield _chart("Seconds spent in each stage", charts.bars(spent))
    yield "Sample, load and learn run side by side, so their times may overlap."


def _chart(caption: str, svg: str) -> str:
    return _image(caption, "svg+xml", svg.encode())


def _image(caption: str, kind: str, data: bytes) -> str:
    return f"![{caption}](data:image/{kind};base64,{base64.b64encode(data).decode()})"


def _text(text: str) -> str:
    """`text` on one line, with nothing in it read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>&|~#!$@:])", r"\\\1", " ".join(text.split()))
