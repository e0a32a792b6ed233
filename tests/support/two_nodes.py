"""Runs a Ray cluster of two nodes on loopback: prints its address, and ends when its input is closed."""

import sys

from policyline.rllib_core.cluster import stay_on_loopback

if __name__ == "__main__":
    stay_on_loopback()
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "resources": {"TPU": 0}, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=node)
    try:
        cluster.add_node(**node)
        print(cluster.address, flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()
