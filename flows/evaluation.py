"""The flows that judge a policy, record its episodes and check logs."""

import secrets
from typing import Annotated, Any

from pydantic import Field

from policyline.flows.definition import pipeline
from policyline.rllib_core.evaluation.config import MAX_EPISODES
from policyline.tasks.collect import collect_episodes
from policyline.tasks.evaluate import evaluate_model
from policyline.tasks.inspection import inspect_logs
from policyline.tasks.subject import load_subject

Count = Annotated[int, Field(gt=0, le=MAX_EPISODES)]
Seed = Annotated[int, Field(ge=0)]


@pipeline
def evaluate(
    model: str,
    data: str | None = None,
    episodes: Count | None = None,
    explore: bool = False,
    overrides: list[str] | None = None,
    spec: str | None = None,
    policy: str | None = None,
    seed: Seed = 0,
    loss_only: bool = False,
) -> dict[str, Any]:
    """Judges a policy in its environment, or estimates from logs what it would earn.

    Args:
        model: A registered version such as models:/NAME@champion, a run or checkpoint URI, or uniform.
        data: Logs to judge it on. Empty means its environment or, if it has none, its held-out logs.
        episodes: How many episodes to play. With logs too, their return is shown beside the estimates.
        explore: Judge the policy as it explores, not as it acts greedily.
        overrides: Changes to the env, data and evaluation settings, such as evaluation.gamma=0.9.
        spec: A spec file to take those settings from, in place of the model's own.
        policy: Which policy to judge, if there are several.
        seed: Seeds the episodes that are played.
        loss_only: On logs, compute the loss and no estimates.
    """
    subject = load_subject(model, spec, data, overrides or [], policy)
    found = evaluate_model(subject, episodes, explore, seed, loss_only)
    return {"model_uri": subject.uri, **found.model_dump(mode="json")}


@pipeline
def collect(
    model: str,
    episodes: Count,
    out: str,
    greedy: bool = False,
    overrides: list[str] | None = None,
    spec: str | None = None,
    policy: str | None = None,
    seed: Seed | None = None,
) -> dict[str, Any]:
    """Records a policy's episodes as Parquet logs.

    Args:
        model: A registered version such as models:/NAME@champion, a run or checkpoint URI, or uniform.
        episodes: How many episodes to record.
        out: A folder or object-store URL. New files are added beside any that are there.
        greedy: Act greedily. Such logs can say little about any other policy.
        overrides: Changes to the env settings, such as env.id=CartPole-v1.
        spec: A spec file to take the environment from, in place of the model's own.
        policy: Whose episodes to record, if there are several policies.
        seed: Seeds the episodes. Empty draws a new one, so that collecting again adds new episodes.
    """
    subject = load_subject(model, spec, None, overrides or [], policy)
    return collect_episodes(subject, episodes, out, greedy, secrets.randbits(31) if seed is None else seed)


@pipeline
def inspect(path: str, overrides: list[str] | None = None, spec: str | None = None) -> dict[str, Any]:
    """Checks and summarises logged data.

    Args:
        path: A file, a folder, a glob or an object-store URL.
        overrides: How to read it, such as data.columns.reward=click.
        spec: A spec file whose data settings to read it with, and whose environment to check it against.
    """
    return inspect_logs(path, spec, overrides or [])
