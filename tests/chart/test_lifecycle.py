"""Install, upgrade, rollback and uninstall on a real API server. No Pod runs."""

import pytest

from hack.generate import CHART, ROOT
from planeguard.api.resources import (
    CLUSTER_ROLES,
    FLOW_POOLS,
    FLOW_SCHEMAS,
    LEASES,
    NAMESPACES,
    OPERATOR_FLOWS,
    PRIORITY_LEVELS,
)
from planeguard.sandbox import SandboxError, wait_for
from planeguard.sandbox.binaries import helm
from tests.chart.helm import DEPLOYMENTS, container_of

OURS = "app.kubernetes.io/name=planeguard"
CHANGED = (
    "leaderElection.enabled=false,mirroring.mode=replace,networkPolicy.enabled=true,"
    "grafanaDashboard.enabled=true,pools.control-plane-operators.shares=20,"
    "flows.etcd.users={etcd},flows.etcd.pool=control-plane-operators,"
    "flows.lost.users={lost},flows.lost.pool=misspelt"
)


def assert_restricted(api, namespace):
    """Have Pod Security admission judge a Pod made from the template."""
    enforce = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    api.patch(NAMESPACES, "", namespace, enforce)
    pod = api.get(DEPLOYMENTS, namespace, "planeguard")["spec"]["template"]
    pod["metadata"]["name"] = "planeguard"

    def admission():
        return api.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod)

    own = pod["spec"].pop("securityContext")
    wait_for(lambda: b"violates PodSecurity" in admission().data, "the standard to be enforced")
    pod["spec"]["securityContext"] = own
    reply = admission()
    assert reply.status == 201, reply.data


@pytest.mark.parametrize("major", [3, 4])
def test_install_upgrade_rollback_uninstall(sandbox, api, namespace, major):
    def run(*arguments):
        return sandbox.run([helm(major), *arguments, "--namespace", namespace]).stdout

    def state():
        deployment = api.get(DEPLOYMENTS, namespace, "planeguard")
        return (
            deployment["spec"]["replicas"],
            deployment["spec"]["strategy"]["type"],
            "--mirroring-mode=replace" in container_of(deployment)["args"],
            api.get(FLOW_POOLS, "", "control-plane-operators")["spec"]["shares"],
            len(api.list(OPERATOR_FLOWS)),
        )

    sandbox.kubectl("delete", "--ignore-not-found", "-f", ROOT / "crds")
    assert "about 8% fewer nominal seats" in run("install", "planeguard", CHART)
    assert state() == (2, "RollingUpdate", False, 10, 0)
    assert_restricted(api, namespace)
    with pytest.raises(SandboxError, match="exists and cannot be imported"):
        run("install", "second", CHART)

    sandbox.kubectl("apply", "--server-side", "--force-conflicts", "-f", ROOT / "crds")
    notes = run("upgrade", "planeguard", CHART, "--reset-then-reuse-values", "--set", CHANGED)
    assert state() == (1, "Recreate", True, 20, 2)
    assert "flows.lost names the pool misspelt" in notes
    assert "flows.etcd" not in notes
    run("rollback", "planeguard", "1")
    assert state() == (2, "RollingUpdate", False, 10, 0)

    run("uninstall", "planeguard")
    for resource in (DEPLOYMENTS, CLUSTER_ROLES, FLOW_POOLS, FLOW_SCHEMAS, PRIORITY_LEVELS):
        assert api.list(resource, labels=OURS) == []


@pytest.mark.parametrize("home", ["default", "kube-system"])
def test_planeguard_is_protected_before_it_first_runs(sandbox, api, home):
    sandbox.run([helm(), "install", "planeguard", CHART, "--namespace", home])
    itself = sandbox.api_for(token=sandbox.service_account_token(home, "planeguard"))

    def level_of(method, path):
        uid = itself.request(method, path).headers["X-Kubernetes-PF-PriorityLevel-UID"]
        levels = [level["metadata"] for level in api.list(PRIORITY_LEVELS)]
        return next((level["name"] for level in levels if level["uid"] == uid), None)

    expected = {
        ("PUT", LEASES.path(home, "planeguard")): "leader-election",
        ("POST", "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"): "planeguard-self",
        ("GET", "/api/v1/services"): "planeguard-self",
        ("GET", "/apis"): "planeguard-self",
    }
    try:
        wait_for(lambda: {request: level_of(*request) for request in expected} == expected)
    finally:
        sandbox.run([helm(), "uninstall", "planeguard", "--namespace", home])


def test_the_plain_manifests(sandbox, api):
    sandbox.kubectl("apply", "-f", ROOT / "crds")
    sandbox.kubectl("apply", "-k", ROOT / "manifests")
    assert_restricted(api, "planeguard")
    assert api.find(FLOW_POOLS, "", "control-plane-operators")
    sandbox.kubectl("delete", "--wait=false", "-k", ROOT / "manifests")
    assert api.list(CLUSTER_ROLES, labels=OURS) == []
