"""`evaluate`, `collect` and `inspect`."""

import textwrap
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from policyline.flows.commands.terminal import Json, show, working

Model = Annotated[str, typer.Argument(help="A URI such as models:/NAME@champion, a folder, or `uniform`.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="Settings of env, data and evaluation, as key.sub=value.")]
SpecFile = Annotated[str | None, typer.Option(metavar="FILE", help="A spec to take those settings from.")]
PolicyId = Annotated[str | None, typer.Option(help="Which of several policies.")]


def evaluate(
    model: Model,
    overrides: Overrides = None,
    data: Annotated[str | None, typer.Option(metavar="PATH", help="Logs to judge it on.")] = None,
    episodes: Annotated[int | None, typer.Option(min=1, help="Episodes to play in its environment.")] = None,
    explore: Annotated[bool, typer.Option("--explore", help="Judge it exploring, not greedy.")] = False,
    loss_only: Annotated[bool, typer.Option("--loss-only", help="On logs, skip the estimates.")] = False,
    spec: SpecFile = None,
    policy: PolicyId = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the episodes.")] = 0,
    as_json: Json = False,
) -> None:
    """Judge a policy in its environment or on logs."""
    with working():
        from policyline import flows

        model = _pinned(model, episodes)
        _check(model, spec, data, overrides, policy)
        result = flows.evaluate(model, data, episodes, explore, overrides, spec, policy, seed, loss_only)
    show(result, as_json, _describe_evaluation(result))


def collect(
    model: Model,
    episodes: Annotated[int, typer.Option(min=1, help="How many to record.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder or URL to add them to.")],
    overrides: Overrides = None,
    greedy: Annotated[bool, typer.Option("--greedy", help="Act greedily, not exploring.")] = False,
    spec: SpecFile = None,
    policy: PolicyId = None,
    seed: Annotated[int | None, typer.Option(min=0, help="The default is a new one each time.")] = None,
    as_json: Json = False,
) -> None:
    """Record a policy's episodes as Parquet logs."""
    with working():
        from policyline import flows

        model = _pinned(model, episodes)
        _check(model, spec, None, overrides, policy)
        result = flows.collect(model, episodes, out, greedy, overrides, spec, policy, seed)
    summary = f"Added {_size(result)} to {out}, with a mean return of {result['mean_return']:.5g}."
    show(result, as_json, summary)


def inspect(
    path: Annotated[str, typer.Argument(help="A file, a folder, a glob or an object-store URL.")],
    overrides: Overrides = None,
    spec: SpecFile = None,
    as_json: Json = False,
) -> None:
    """Check and summarise logged data."""
    with working():
        from policyline import flows

        _check(None, spec, path, overrides, None)
        result = flows.inspect(path, overrides, spec)
        text = _describe_logs(result)
    show(result, as_json, text)


def _check(
    model: str | None, spec: str | None, data: str | None, overrides: list[str] | None, policy: str | None
) -> None:
    """What is refused here leaves no failed run behind."""
    from policyline.flows.credentials import refuse_in_parameters
    from policyline.tasks.arguments import check_settings

    refuse_in_parameters({"data": data, "overrides": overrides})  # Before a store is asked for that path.
    check_settings(model, spec, data, overrides or [], policy)


def _pinned(model: str, episodes: int | None) -> str:
    """The model's fixed URI."""
    from policyline.rllib_core.errors import InputError
    from policyline.rllib_core.evaluation.config import MAX_EPISODES
    from policyline.tasks.arguments import UNIFORM
    from policyline.tasks.tracking.registry import pinned_uri

    if episodes is not None and episodes > MAX_EPISODES:
        raise InputError(f"--episodes can be at most {MAX_EPISODES:,}")
    return model if model == UNIFORM else pinned_uri(model)


def _size(result: Mapping[str, Any]) -> str:
    return f"{result['episodes']:,} episodes ({result['rows']:,} rows)"


def _estimate(estimate: Mapping[str, Any]) -> str:
    interval = "" if estimate["low"] is None else f"  (95%: {estimate['low']:.5g} to {estimate['high']:.5g})"
    return f"{estimate['value']:.5g}{interval}"


def _describe_evaluation(result: Mapping[str, Any]) -> str:
    on_logs, headline = result["basis"] == "logs", result["headline"]
    acting, source = "exploring" if result["explore"] else "greedy", "logged" if on_logs else "played"
    lines = [f"{result['model_uri']}, {acting}, on {_size(result)} {source}"]
    if result["doubts"] and on_logs:
        lines.append(f"These logs cannot tell what it would earn: {'; '.join(result['doubts'])}.")
    elif headline:
        lines.append(f"{'Estimated' if on_logs else 'Mean'} return: {_estimate(headline)}")
    facts = {name: _estimate(estimate) for name, estimate in result["estimates"].items() if on_logs}
    if on_logs and headline:
        facts[headline["name"]] += "  headline"
    names = ("loss", "discount", *(("horizon", "effective_sample_size", "coverage") if on_logs else ()))
    facts |= {name.replace("_", " "): f"{result[name]:.5g}" for name in names if result[name] is not None}
    return "\n".join([*lines, *(f"  {name:<23}{fact}" for name, fact in facts.items()), *result["notes"]])


def _describe_logs(result: Mapping[str, Any]) -> str:
    from policyline.rllib_core.offline.problems import Problem
    from policyline.rllib_core.policy.spaces import space_from_json

    probabilities = "logged" if result["has_logp"] else "not logged"
    facts = {
        "files": f"{result['files']:,}",
        "usable episodes": f"{result['usable_episodes']:,}, of which {result['unfinished_episodes']:,} unfinished",
        **{
            name: "mean {mean:.5g}, from {min:.5g} to {max:.5g}".format(**result[name])
            for name in ("return", "length")
            if result[name]
        },
        "observations": textwrap.shorten(str(space_from_json(result["observation_space"])), 200),
        "actions": textwrap.shorten(str(space_from_json(result["action_space"])), 200),
        "probabilities": "all 1 (greedy)" if result["deterministic"] else probabilities,
    }
    lines = [f"{_size(result)}, whose rewards sum to {result['reward_sum']:.8g}"]
    lines += [f"  {name:<17}{fact}" for name, fact in facts.items()]
    problems = [f"{problem['severity']}: {Problem(**problem)}" for problem in result["problems"]]
    return "\n".join([*lines, *(problems or ["No problems found."])])
