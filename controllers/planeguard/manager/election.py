"""Joins the operator to its leader election."""

import socket
from collections.abc import Mapping

from prometheus_client import CollectorRegistry

from planeguard.api.names import LEASE_NAME
from planeguard.api.resources import LEASES
from planeguard.api.writes import Ref
from planeguard.kube.cluster import Cluster
from planeguard.kube.connection import Connection
from planeguard.kube.leadership import SoleLeader
from planeguard.manager.settings import Settings, SettingsError


class NoElection(SoleLeader):
    """Stands in for the Lease with --no-leader-elect and --dry-run, which have none."""

    def __init__(self, namespace: str) -> None:
        self.identity = socket.gethostname()
        self.ref = Ref(LEASES, namespace, LEASE_NAME)
        self.annotations: dict[str, str] = {}

    def annotate(self, annotations: Mapping[str, str | None]) -> None:
        merged = {**self.annotations, **annotations}
        self.annotations = {key: value for key, value in merged.items() if value is not None}

    def attach(self, cluster: Cluster) -> None:
        """There is nothing to start or to release."""


def election_for(
    settings: Settings, namespace: str, connection: Connection, metrics: CollectorRegistry
) -> NoElection:
    if settings.leader_elect and not settings.dry_run:
        raise SettingsError("pass --no-leader-elect")
    return NoElection(namespace)
