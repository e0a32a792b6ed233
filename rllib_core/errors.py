"""The errors that callers tell apart."""


class InputError(ValueError):
    """Something the user supplied is wrong: a spec, an environment, a file or a request."""


class TrainingError(RuntimeError):
    """Training cannot go on, and would stop the same way if it were tried again."""
