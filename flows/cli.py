"""The `policyline` command."""

import gc
import sys
from typing import NoReturn

import typer

from policyline.flows.commands import evaluation, registry, schedule, train
from policyline.rllib_core.errors import InputError, TrainingError

app = typer.Typer(
    help="Keeps a reinforcement-learning policy trained, checked and shipped.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(train.train)
app.command()(evaluation.evaluate)
app.command()(evaluation.collect)
app.command()(evaluation.inspect)
app.command()(registry.export)
app.command()(registry.status)
app.command()(registry.promote)
app.command()(registry.rollback)
app.command()(schedule.up)
app.command()(schedule.deploy)


def _expected_failures() -> tuple[type[Exception], ...]:
    """Errors whose message says it all. Any other is somebody's bug, and keeps its traceback."""
    from httpx import HTTPError
    from mlflow.exceptions import MlflowException

    return TrainingError, OSError, HTTPError, MlflowException


def _fail(error: BaseException, status: int) -> NoReturn:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(status)


def main() -> None:
    """Exits with 0 when done, 2 for bad input and 1 for anything else."""
    # Imports make millions of objects and no garbage, and collecting at the usual rate doubles their time.
    gc.set_threshold(200_000, 20, 100)
    try:
        app()
    except SystemExit:
        raise  # Before the clause below, which imports MLflow to be evaluated.
    except InputError as error:
        _fail(error, 2)
    except _expected_failures() as error:
        _fail(error, 1)
    finally:
        # The interpreter would spend a second collecting the libraries' objects on its way out.
        gc.freeze()


if __name__ == "__main__":
    main()
