"""`planeguard run` as a process, seen through its probes and metrics."""

import sys
from collections.abc import Mapping, Sequence
from typing import Self

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from planeguard.sandbox.ports import free_port
from planeguard.sandbox.processes import Process, Workspace


class Operator(Process):
    def __init__(
        self,
        workspace: Workspace,
        arguments: Sequence[str],
        env: Mapping[str, str] | None = None,
        launcher: Sequence[str] = (sys.executable, "-m", "planeguard", "run"),
    ) -> None:
        self.probe_address = f"127.0.0.1:{free_port()}"
        self.metrics_address = f"127.0.0.1:{free_port()}"
        command = [
            *launcher,
            *arguments,
            f"--health-probe-bind-address={self.probe_address}",
            f"--metrics-bind-address={self.metrics_address}",
        ]
        super().__init__(workspace, "planeguard", command, env)

    def probe(self, path: str) -> tuple[int, str]:
        """The status and body of /healthz or /readyz. The status is 0 when nothing answers."""
        try:
            reply = _get(f"http://{self.probe_address}{path}")
        except urllib3.exceptions.HTTPError as error:
            return 0, str(error)
        return reply.status, reply.data.decode()

    def healthy(self) -> bool:
        return self.probe("/healthz")[0] == 200

    def ready(self) -> bool:
        return self.probe("/readyz")[0] == 200

    def wait_ready(self, timeout: float = 120) -> Self:
        self.wait_until(self.ready, "planeguard to be ready", timeout)
        return self

    def metrics(self) -> str:
        return _get(f"http://{self.metrics_address}/metrics").data.decode()

    def metric(self, name: str, /, **labels: str) -> float | None:
        """The sum of the samples that have this name and these labels, or None if there is none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.metrics())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None


def _get(url: str) -> urllib3.BaseHTTPResponse:
    with urllib3.PoolManager(retries=False, timeout=10) as pool:
        return pool.request("GET", url)
