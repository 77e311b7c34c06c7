"""Judges an install from its objects, for `planeguard status`. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from planeguard.api import names
from planeguard.api.resources import Object
from planeguard.election.record import LeaseRecord, annotations_of

# The status that each condition has when something is wrong. Ready often repeats one of them.
_FAULTS = {
    "Dangling": "True",
    "Shadowed": "True",
    "Contested": "True",
    "Saturated": "True",
    "HeadroomKnown": "False",
}


@dataclass(frozen=True, slots=True)
class Snapshot:
    server: str
    now: datetime
    namespace: str | None = None
    lease: Object | None = None
    endpoints: list[Object] = field(default_factory=list)
    pools: list[Object] | None = None
    """None when the CRD is not installed, as for `flows`."""
    flows: list[Object] | None = None
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why a part of the above is missing, by the name of its field."""


@dataclass(frozen=True, slots=True)
class Leader:
    namespace: str
    holder: str
    host: str
    renew_time: str
    seconds_since_renewal: int | None
    lease_duration_seconds: int
    transitions: int
    live: bool


@dataclass(frozen=True, slots=True)
class Mirroring:
    mode: str
    reason: str


@dataclass(frozen=True, slots=True)
class OverCapacity:
    namespace: str
    name: str
    label: str
    addresses: int


@dataclass(frozen=True, slots=True)
class Member:
    """A FlowPool or an OperatorFlow."""

    name: str
    status: Object
    problems: list[str]


@dataclass(frozen=True, slots=True)
class Health:
    server: str
    leader: Leader | None
    stale: bool
    mirroring: Mirroring | None
    over_capacity: list[OverCapacity]
    crds_installed: bool
    pools: list[Member]
    flows: list[Member]
    unreadable: list[str]
    problems: list[str]


def assess(snapshot: Snapshot) -> Health:
    leader = _leader(snapshot.lease, snapshot.now) if snapshot.lease else None
    notes = annotations_of(snapshot.lease or {})
    mode = notes.get(names.MODE_ANNOTATION)
    crowded = sorted(map(_over_capacity, snapshot.endpoints), key=lambda e: -e.addresses)
    pools = [_member(pool) for pool in snapshot.pools or ()]
    flows = [_member(flow) for flow in snapshot.flows or ()]
    expected = bool(leader or snapshot.namespace or pools or flows)
    stale = expected and not (leader and leader.live)

    problems = list(snapshot.unreadable.values())
    if stale and "lease" not in snapshot.unreadable:
        problems.append(_why_stale(leader, snapshot.namespace))
    problems += [
        f"Endpoints {e.namespace}/{e.name}: some addresses are in no EndpointSlice."
        for e in crowded
        if e.label == "truncated"
    ]
    for kind, members in (("FlowPool", pools), ("OperatorFlow", flows)):
        problems += [f"{kind} {m.name}: {problem}" for m in members for problem in m.problems]
    return Health(
        server=snapshot.server,
        leader=leader,
        stale=stale,
        mirroring=Mirroring(mode, notes.get(names.MODE_REASON_ANNOTATION, "")) if mode else None,
        over_capacity=crowded,
        crds_installed=snapshot.pools is not None or snapshot.flows is not None,
        pools=pools,
        flows=flows,
        unreadable=list(snapshot.unreadable),
        problems=problems,
    )


def _leader(lease: Object, now: datetime) -> Leader:
    record = LeaseRecord.of(lease)
    age = max(0, int((now - record.renewed_at).total_seconds())) if record.renewed_at else None
    return Leader(
        namespace=lease["metadata"]["namespace"],
        holder=record.holder,
        host=record.host,
        renew_time=record.renew_time,
        seconds_since_renewal=age,
        lease_duration_seconds=record.duration,
        transitions=record.transitions,
        live=record.seconds_left(now) is not None,
    )


def _why_stale(leader: Leader | None, namespace: str | None) -> str:
    if leader is None:
        place = f"namespace {namespace}" if namespace else "any namespace"
        return (
            f"There is no Lease named {names.LEASE_NAME} in {place}: "
            "planeguard is not running, or runs with --no-leader-elect."
        )
    what = "is not being renewed" if leader.holder else "was released, and no replica has taken it"
    return f"The Lease {what}: check planeguard's Pods in namespace {leader.namespace}."


def _over_capacity(endpoints: Object) -> OverCapacity:
    meta = endpoints["metadata"]
    addresses = sum(
        len(subset.get(readiness) or ())
        for subset in endpoints.get("subsets") or ()
        for readiness in ("addresses", "notReadyAddresses")
    )
    label = meta["labels"][names.OVER_CAPACITY]
    return OverCapacity(meta["namespace"], meta["name"], label, addresses)


def _member(obj: Object) -> Member:
    return Member(obj["metadata"]["name"], obj.get("status") or {}, list(_problems(obj)))


def _problems(obj: Object) -> Iterator[str]:
    """Read from plain objects, so that a newer operator's status does not stop an older client."""
    status = obj.get("status") or {}
    if status.get("observedGeneration") != obj["metadata"].get("generation"):
        yield "Pending. planeguard has not acted on its latest spec."
        return
    conditions = status.get("conditions") or ()
    faults = [c for c in conditions if _FAULTS.get(c["type"]) == c["status"]]
    for condition in conditions:
        unready = condition["type"] == "Ready" and condition["status"] != "True"
        if unready and all(condition["message"] != fault["message"] for fault in faults):
            yield f"{condition['reason']}. {condition['message']}"
    for fault in faults:
        label = fault["type"] if fault["status"] == "True" else fault["reason"]
        yield f"{label}. {fault['message']}"
