"""The `policyline` command."""

import gc
import sys
from typing import NoReturn

import typer

from policyline.rllib_core.errors import InputError, TrainingError

app = typer.Typer(
    help="Keeps a reinforcement-learning policy trained, checked and shipped.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _fail(error: BaseException, status: int) -> NoReturn:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(status)


def main() -> None:
    """Exits with 0 when done, 2 for bad input and 1 for anything else."""
    try:
        app()
    except InputError as error:
        _fail(error, 2)
    except (TrainingError, OSError) as error:
        _fail(error, 1)
    finally:
        # The interpreter would spend a second collecting the libraries' objects on its way out.
        gc.freeze()


if __name__ == "__main__":
    main()
