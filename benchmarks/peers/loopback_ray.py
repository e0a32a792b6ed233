"""Starts a peer's Ray without its calls to cloud metadata addresses and usage servers."""

import os

os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", GLOO_SOCKET_IFNAME="lo")


def start_ray(**options):
    import ray
    from ray._private.node import Node

    Node.start_api_server = lambda *args, **kwargs: None
    ray.init(address="local", include_dashboard=False, log_to_driver=False, resources={"TPU": 0}, **options)
