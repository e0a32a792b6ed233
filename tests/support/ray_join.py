"""Stands in for `ray start --block --address`, which adds no node to a cluster that listens on loopback alone."""

import argparse
import signal

from policyline.rllib_core.cluster import stay_on_loopback

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--address")
    parser.add_argument("--num-cpus", type=int)
    options = parser.parse_args()
    stay_on_loopback()
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    settings = {"gcs_address": options.address, "num_cpus": options.num_cpus, "node_ip_address": "127.0.0.1"}
    node = Node(RayParams(**settings, resources={"TPU": 0}, dashboard_agent_listen_port=0), head=False)
    signal.pause()
