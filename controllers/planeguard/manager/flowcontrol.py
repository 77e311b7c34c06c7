"""Wires FlowPools, OperatorFlows and their headroom into the operator."""

from planeguard.flowcontrol.controller import FlowControl
from planeguard.kube.cluster import Cluster


def setup(cluster: Cluster) -> None:
    FlowControl(cluster)
