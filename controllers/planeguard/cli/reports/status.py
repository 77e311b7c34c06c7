"""Reads what `planeguard status` needs, and draws its screen."""

from collections.abc import Awaitable, Sequence
from typing import TypeVar

from rich.console import Group, RenderableType
from rich.text import Text

from planeguard.api.names import OVER_CAPACITY
from planeguard.api.resources import ENDPOINTS, FLOW_POOLS, OPERATOR_FLOWS
from planeguard.cli.lease import SearchForbidden, find_lease
from planeguard.cli.output import bar, bullets, counted, facts, sections, table, text
from planeguard.cli.reading import list_installed, server_time
from planeguard.cli.reports.health import Health, Member, Snapshot
from planeguard.kube.client import Client
from planeguard.kube.errors import ApiError

T = TypeVar("T")

_MOST_ROWS = 10


async def gather(client: Client, namespace: str | None) -> Snapshot:
    unreadable = {}

    async def allowed(part: str, read: Awaitable[T]) -> T | None:
        try:
            return await read
        except ApiError as error:
            if not error.forbidden:
                raise
            unreadable[part] = f"Not checked: {error.message}"
        except SearchForbidden as error:
            unreadable[part] = f"Not checked: {error}"
        return None

    now = await server_time(client)
    lease = await allowed("lease", find_lease(client, namespace))
    endpoints = await allowed("endpoints", client.list(ENDPOINTS, label_selector=OVER_CAPACITY))
    pools = await allowed("pools", list_installed(client, FLOW_POOLS))
    flows = await allowed("flows", list_installed(client, OPERATOR_FLOWS))
    server = client.connection.server
    return Snapshot(server, now, namespace, lease, endpoints or [], pools, flows, unreadable)


def render(health: Health) -> RenderableType:
    stale = " (stale)" if health.stale else ""
    rows: list[tuple[str, object]] = [("Cluster", health.server), ("Leader", _leader(health))]
    if health.mirroring:
        reason = f": {health.mirroring.reason}" if health.mirroring.reason else ""
        rows.append(("Mirroring", f"{health.mirroring.mode}{stale}{reason}"))
    if not health.over_capacity:
        known = "endpoints" not in health.unreadable
        rows.append(("Endpoints", f"none labelled over capacity{stale}" if known else "unknown"))
    rows.append(("Flows", _flows(health, stale)))

    crowded = [
        (f"{e.namespace}/{e.name}", e.addresses, text(e.label, _label_style(e.label)))
        for e in health.over_capacity
    ]
    pools = [_pool(pool) for pool in sorted(health.pools, key=lambda pool: not pool.problems)]
    figures = ("USE", ">DEMAND", ">LIMIT", ">QUEUED", ">WAIT P99", ">429/MIN")
    problems = health.problems[: 2 * _MOST_ROWS]
    problems += _more(len(health.problems) - len(problems))
    return sections(
        facts(rows),
        _table((f"OVER CAPACITY{stale}", ">ADDRESSES", "LABEL"), crowded),
        _table((f"POOL{stale}", *figures), pools, ("WAIT P99", "QUEUED", "DEMAND", "LIMIT")),
        bullets("Needs attention", problems, "yellow") or text("Nothing needs attention.", "green"),
    )


def _leader(health: Health) -> Text:
    leader = health.leader
    if leader is None:
        if "lease" in health.unreadable:
            return text("unknown", "yellow")
        return text("none: there is no Lease", "red" if health.stale else "")
    age = leader.seconds_since_renewal
    when = "never" if age is None else f"{_duration(age)} ago"
    if not leader.holder:
        return text(f"none: the Lease in {leader.namespace} was released {when}", "red")
    line = f"{leader.host} in {leader.namespace}, renewed {when}"
    return text(line) if leader.live else text(f"{line}: expired", "red")


def _flows(health: Health, stale: str) -> str:
    if "flows" in health.unreadable:
        return "unknown"
    if not health.crds_installed:
        return "none: planeguard's CRDs are not installed"
    troubled = sum(bool(flow.problems) for flow in health.flows)
    return f"{counted(len(health.flows), 'flow')}, {troubled or 'none'} with problems{stale}"


def _pool(pool: Member) -> list[object]:
    status, seats = pool.status, pool.status.get("seats") or {}
    use, wait = status.get("utilisationPercent"), status.get("waitP99Milliseconds")
    return [
        text(pool.name, "yellow" if pool.problems else ""),
        "-" if use is None else bar(use / 100).append(f" {use}%"),
        seats.get("demand", "-"),
        seats.get("current", "-"),
        status.get("queuedRequests", "-"),
        "-" if wait is None else f"{wait}ms",
        (status.get("rejected") or {}).get("total", "-"),
    ]


def _table(
    headers: Sequence[str], rows: Sequence[Sequence[object]], dropped_first: Sequence[str] = ()
) -> RenderableType | None:
    if not rows:
        return None
    shown = table(headers, rows[:_MOST_ROWS], dropped_first)
    return Group(shown, *map(text, _more(len(rows) - _MOST_ROWS)))


def _more(count: int) -> list[str]:
    return [f"and {count:,} more: see -o yaml"] if count > 0 else []


def _label_style(label: str) -> str:
    return "red" if label == "truncated" else "yellow"


def _duration(seconds: int) -> str:
    """Rounded down to one unit, as kubectl shows an age."""
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
