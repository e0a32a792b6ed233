"""What every command shares: start-up, messages, and printing its result."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


class _Messages(logging.Handler):
    """Shows warnings and, to a person at a terminal, what the flow is doing.

    Errors are left out: the one that ends the command is printed once, by `main`.
    """

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING:
            print(f"warning: {record.getMessage()}", file=sys.stderr)
        elif record.levelno == logging.INFO and record.name.startswith("policyline.flows.") and sys.stderr.isatty():
            print(record.getMessage(), file=sys.stderr)


@contextmanager
def working() -> Iterator[None]:
    """Wraps a command's work: starts Prefect at once, and keeps standard output for the result."""
    from policyline.flows.embedded import prepare_process

    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    prepare_process()
    logging.getLogger("policyline").addHandler(_Messages())
    # By descriptor, because simulators print from C too.
    sys.stdout.flush()
    standard_output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        raise typer.Exit(1) from None
    finally:
        sys.stdout.flush()
        os.dup2(standard_output, 1)
        os.close(standard_output)


def show(result: Mapping[str, Any], as_json: bool, text: str) -> None:
    """Prints `result` as JSON, with null for numbers that are not finite, or else `text`."""
    if as_json:
        text = json.dumps(json.loads(json.dumps(result, default=str), parse_constant=lambda _: None))
    print(text)
