"""Where MLflow is. Importing this does not import MLflow."""

import os
import re
from urllib.parse import unquote, urlsplit

from policyline.tasks.home import home


def embedded_uri() -> str:
    return f"sqlite:///{home() / 'mlflow.db'}"


def tracking_uri() -> str:
    uri = os.environ.get("MLFLOW_TRACKING_URI") or embedded_uri()
    parts = urlsplit(uri)
    if parts.scheme in ("http", "https") and parts.username:
        # MLflow quotes the URI in its errors, which end up in Prefect's logs. It never quotes these two.
        os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(parts.username)
        os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(parts.password or "")
        return without_credentials(uri)
    return uri


def without_credentials(url: str) -> str:
    """`url` in a form that is safe to show."""
    # Not `urlsplit`: a database's password may hold /, ? or #, where that would end the host.
    return re.sub(r"://(?!/).*@", "://", url, count=1).partition("?")[0]


def ui_url() -> str | None:
    """The address of the MLflow UI, if one is known to be running."""
    url = os.environ.get("POLICYLINE_MLFLOW_UI_URL") or tracking_uri()
    return without_credentials(url).rstrip("/") if url.startswith("http") else None
