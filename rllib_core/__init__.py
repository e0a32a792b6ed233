"""The engine. It works alone as a library and knows nothing of Prefect or MLflow."""

import os

# onnxruntime reads this when it is imported, and uploads telemetry without it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
