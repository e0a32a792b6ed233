"""`export`, `status`, `promote` and `rollback`."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from policyline.flows.commands.terminal import Json, show, working

Name = Annotated[str, typer.Argument(help="The registered model.")]
Reason = Annotated[str, typer.Option(help="Why, recorded in the registry.", show_default=False)]


def export(
    model: Annotated[str, typer.Argument(help="A URI such as models:/NAME@champion or runs:/ID, or a folder.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write to.")],
    opset: Annotated[int | None, typer.Option(help="The ONNX opset. The default is the spec's.")] = None,
    policy: Annotated[str | None, typer.Option(help="Which of a checkpoint's policies.")] = None,
    as_json: Json = False,
) -> None:
    """Write a policy as ONNX, TorchScript and torch.export files."""
    with working():
        from policyline import flows
        from policyline.tasks.tracking.registry import pinned_uri

        result = flows.export(pinned_uri(model), out, opset, policy)
    checked = f"Each agrees with {result['model_uri']}; the largest error is {result['max_error']:.1g}."
    show(result, as_json, "\n".join([*result["files"], checked]))


def status(name: Name, as_json: Json = False) -> None:
    """Show a model's champion and challenger."""
    # It only reads, so it neither waits for a Prefect server nor leaves a run in one.
    from policyline.tasks.tracking import aliases

    result = aliases.status(name)
    show(result, as_json, _describe(result))


def promote(
    name: Name,
    version: Annotated[int | None, typer.Option(min=1, help="The default is the challenger.")] = None,
    reason: Reason = "",
    as_json: Json = False,
) -> None:
    """Make a version the champion, whatever its verdict."""
    _move("promote", name, as_json, version=version, reason=reason)


def rollback(name: Name, reason: Reason = "", as_json: Json = False) -> None:
    """Go back to the previous champion until the next promote."""
    _move("rollback", name, as_json, reason=reason)


def _move(flow: str, name: str, as_json: bool, **parameters: Any) -> None:
    with working():
        from policyline import flows
        from policyline.tasks.tracking.registry import require_model

        require_model(name)
        result = getattr(flows, flow)(name, **parameters)
    show(result, as_json, _describe(result))


def _describe(result: Mapping[str, Any]) -> str:
    lines = [] if result["champion"] else [f"{result['name']} has no champion."]
    for version in result["versions"]:
        held_by = " ".join(f"@{a}" for a in ("champion", "challenger") if result[a] == version["version"])
        lines.append(f"{version['model_uri']}  {held_by}  (run {version['run_id']})")
        lines += [f"  {entry['time']}  {entry['action']}: {entry['reason']}" for entry in version["decisions"]]
    if result["held"]:
        lines.append(f"@champion was {result['held']}, and stays put until `policyline promote`.")
    return "\n".join(lines)
