"""Two replicas under churn and faults, and then the proof that nothing was lost."""

import argparse
import contextlib
import json
import random
import re
import time
from collections import Counter, defaultdict
from pathlib import Path

from planeguard.api import names
from planeguard.api.resources import (
    ENDPOINT_SLICES,
    ENDPOINTS,
    FLOW_SCHEMAS,
    PRIORITY_LEVELS,
)
from planeguard.sandbox import Sandbox, wait_for
from tests.mirroring import world
from tests.soak.churn import Churn
from tests.soak.faults import FAULTS, Replica, kill
from tests.soak.terms import check_terms

NAMESPACE = "soak"
# Memory is compared over the rest of the run, which a restart would hide a leak in.
KILLS_END_AT = 0.35
MEMORY_GROWTH = 1.10


def soak(sandbox, seconds, seed, say=lambda line: None):
    """Every fault strikes at least once, however short the run."""
    sandbox.install_crds()
    sandbox.create_namespace(NAMESPACE)
    churn = Churn(sandbox.api, NAMESPACE, seed)
    replicas = [Replica(sandbox, number) for number in range(2)]
    churn.start()
    struck, memory = _strike(sandbox, replicas, seconds, random.Random(seed), say)
    churn.finish()
    say(f"{churn.made} changes and {struck.total()} faults: {dict(struck)}")

    # A stalled watch is given up after 35 s. The replicas get no help with that.
    survived = _wait_until_quiet(sandbox, replicas)
    for replica in replicas:
        assert replica.process.running, "a replica exited by itself"
        _, found, trace = replica.process.log.partition("Traceback")
        assert not found, trace[:3000]
    for replica in replicas:
        assert replica.process.stop() == 0
    say(_check_terms(sandbox, replicas))
    say(_check_events(sandbox, replicas))
    say(_check_against_a_fresh_run(sandbox, survived))
    return memory


def _strike(sandbox, replicas, seconds, rng, say):
    started, struck, memory = time.monotonic(), Counter(), []
    while not struck or time.monotonic() - started < seconds:
        for fault in rng.sample(FAULTS, len(FAULTS)):
            elapsed = time.monotonic() - started
            if len(struck) == len(FAULTS) and elapsed > seconds:
                break
            if fault is kill and struck["kill"] and elapsed > KILLS_END_AT * seconds:
                continue
            leader = _leader(replicas)
            victim = leader if leader and rng.random() < 0.75 else rng.choice(replicas)
            say(f"{elapsed:4.0f}s {fault.__name__} on {victim.users[0]}")
            fault(sandbox, victim, rng)
            struck[fault.__name__] += 1
            time.sleep(rng.uniform(0.5, 2))
            memory.append((elapsed / seconds, [_rss_mib(r.process) for r in replicas]))
    return struck, memory


def _leader(replicas):
    for replica in replicas:
        if replica.process.healthy() and replica.process.metric("leader_election_master_status"):
            return replica
    return None


def _rss_mib(process):
    assert process.running, "a replica exited by itself"
    return (
        int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    )


def _wait_until_quiet(sandbox, replicas):
    """The state once a leader with live watches has nothing left to do."""
    ended = time.monotonic()

    def idle():
        leader = _leader(replicas)
        if leader is None or not leader.process.ready():
            return False
        metric, since = leader.process.metric, time.monotonic() - ended
        staleness = re.findall(
            r"^planeguard_watch_staleness\S+ (\S+)", leader.process.metrics(), re.M
        )
        return (
            max(map(float, staleness)) < since
            and metric("planeguard_workqueue_depth") == metric("planeguard_workqueue_failing") == 0
        )

    def settled():
        if not idle():
            return None
        before = _state(sandbox.api)
        time.sleep(2)
        return before if idle() and before == _state(sandbox.api) else None

    return wait_for(settled, "the replicas to settle", timeout=180, interval=0.5)


def _state(api):
    """All that planeguard maintains. How spilled addresses are shared out depends on history."""
    state = defaultdict(list)
    for body in world.slices(api, NAMESPACE):
        meaning = json.loads(world.meaning(body))
        endpoints = meaning.pop("endpoints")
        meaning |= {key: body["metadata"][key] for key in ("labels", "ownerReferences")}
        assert endpoints, f"{body['metadata']['name']} is empty"
        key = json.dumps(meaning, sort_keys=True)
        state[key] = (
            sorted(state[key] + endpoints) if world.is_spill(body) else [*state[key], endpoints]
        )
    for body in api.list(ENDPOINTS, NAMESPACE, labels=names.OVER_CAPACITY):
        state[f"label {body['metadata']['name']}"] = body["metadata"]["labels"][names.OVER_CAPACITY]
    for resource, body in _generated(api):
        state[f"{resource} {body['metadata']['name']}"] = [
            body["spec"],
            body["metadata"]["ownerReferences"],
        ]
    return dict(state)


def _generated(api):
    for resource in (FLOW_SCHEMAS, PRIORITY_LEVELS):
        for body in api.list(resource):
            if body["metadata"]["name"].startswith("planeguard-"):
                yield resource, body


def _check_against_a_fresh_run(sandbox, survived):
    api = sandbox.api
    api.call("DELETE", ENDPOINT_SLICES.path(NAMESPACE))
    for body in api.list(ENDPOINTS, NAMESPACE, labels=names.OVER_CAPACITY):
        unlabel = {"metadata": {"labels": {names.OVER_CAPACITY: None}}}
        api.patch(ENDPOINTS, NAMESPACE, body["metadata"]["name"], unlabel)
    for resource, body in list(_generated(api)):
        api.delete(resource, "", body["metadata"]["name"])
    assert not _state(api)

    world.wait_swept(api, sandbox.operator("--no-leader-elect", "--mirroring-mode=replace"))
    with contextlib.suppress(TimeoutError):
        wait_for(lambda: _state(api) == survived, timeout=30, interval=1)
    fresh = _state(api)
    differing = [
        key for key in fresh.keys() | survived.keys() if fresh.get(key) != survived.get(key)
    ]
    assert not differing, [(key, survived.get(key), fresh.get(key)) for key in differing[:3]]
    assert len(fresh) > 50
    return f"All {len(fresh)} sets of slices, labels and flow-control objects equal a fresh run's"


def _check_terms(sandbox, replicas):
    writes, terms, caught = check_terms(sandbox.audit.writes(), replicas)
    assert writes > 100
    return (
        f"All {writes} writes in the audit log were started within their replica's term, "
        f"of {terms}. A freeze caught {caught} in the act of sending"
    )


def _check_events(sandbox, replicas):
    events = sandbox.api.events()
    topics = Counter(
        (e["reportingInstance"], e["involvedObject"].get("uid"), e["reason"]) for e in events
    )
    assert max(topics.values()) <= 5
    return f"{len(events)} Events stand for {sum(e.get('count', 1) for e in events)} occurrences"


def check_memory(memory):
    """The highest RSS in the last quarter of the run, against the quarter after the kills."""
    middle = max(max(rss) for at, rss in memory if KILLS_END_AT < at <= KILLS_END_AT + 0.25)
    last = max(max(rss) for at, rss in memory if at > 0.75)
    assert last <= MEMORY_GROWTH * middle, f"RSS grew from {middle:.1f} to {last:.1f} MiB"
    return f"Peak RSS went from {middle:.1f} to {last:.1f} MiB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with Sandbox(audit=True) as started:
        samples = soak(started, options.seconds, options.seed, lambda line: print(line, flush=True))
    print(check_memory(samples))
