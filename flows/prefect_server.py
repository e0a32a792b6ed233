"""The child process that serves Prefect from the home folder, on a socket that its parent has bound."""

import asyncio
import gc
import os
import socket
import sys
import threading
from importlib.metadata import version
from pathlib import Path

from policyline.tasks.home import migrating


def _migrate(folder: Path) -> None:
    # Even with nothing to do Alembic reads every migration, so the version that last ran them is recorded.
    record, database = folder / "migrated", folder / "prefect.db"
    with migrating(database):
        if database.exists() and record.exists() and record.read_text() == version("prefect"):
            return
        from prefect.server.database import provide_database_interface

        asyncio.run(provide_database_interface().create_db())
        record.write_text(version("prefect"))


def serve(listener: socket.socket, with_ui: bool) -> None:
    """Serves until standard input closes, which it also does when the parent is killed."""
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    _migrate(Path(os.environ["PREFECT_HOME"]))
    # A web page could otherwise reach this server by pointing its own host name at loopback.
    # The check wraps the app and is not added to it, because automations call the same app under another name.
    app = TrustedHostMiddleware(create_app(ephemeral=not with_ui), allowed_hosts=["127.0.0.1", "localhost"])
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2))
    gc.freeze()
    gc.enable()

    def stop_with_parent() -> None:
        sys.stdin.buffer.read()
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run([listener])


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), with_ui=sys.argv[2] == "ui")
    # Everything is in the database by now, and the parent is waiting: skip the interpreter's slow teardown.
    os._exit(0)
