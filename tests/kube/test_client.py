import asyncio
import time
from types import SimpleNamespace

import pytest

from planeguard.api.resources import ENDPOINTS, SERVICES
from planeguard.api.writes import Delete, Patch, Ref
from planeguard.kube.errors import ApiError, Unreachable
from planeguard.sandbox.faults import BlackHole
from tests.mirroring import world


async def test_a_reset_fails_a_request_that_hangs_and_the_client_goes_on(proxy, client):
    rule = proxy.inject(BlackHole(), times=1)
    hanging = asyncio.create_task(client.list(SERVICES, timeout=3600))
    while not rule.hits:
        await asyncio.sleep(0.01)
    await client.reset()
    with pytest.raises(Unreachable, match="in order to reconnect"):
        await hanging
    assert await client.list(SERVICES)


async def test_a_reset_between_two_events_ends_a_watch_as_unreachable(api, namespace, client):
    version = api.call("GET", SERVICES.path())["metadata"]["resourceVersion"]
    api.create(SERVICES, world.service_body(namespace, "web"))
    events = client.watch(SERVICES, namespace, resource_version=version)
    assert (await anext(events))[0] == "ADDED"
    await client.reset()
    with pytest.raises(Unreachable):
        await anext(events)


async def test_writes_carry_their_preconditions(api, namespace, client):
    old = world.create(api, namespace, "web", world.ips(1))
    new = world.set_addresses(api, namespace, "web", world.ips(2))
    ref, other = Ref.of(ENDPOINTS, new), Ref(ENDPOINTS, namespace, "web", "another-uid")
    stale, labels = old["metadata"]["resourceVersion"], {"metadata": {"labels": {"a": "b"}}}
    for write in (
        Delete(ref, stale),
        Delete(other, ""),
        Patch(ref, stale, labels),
        Patch(other, "", labels),
    ):
        with pytest.raises(ApiError) as refusal:
            await client.write(write)
        assert refusal.value.status in (409, 422)
    await client.write(Delete(ref, ""), dry_run=True)
    assert api.get(ENDPOINTS, namespace, "web") == new


async def test_a_process_frozen_just_before_sending_sends_nothing(api, namespace, proxy, client):
    created = world.create(api, namespace, "web", world.ips(1))
    await client.list(SERVICES)  # With a connection open, one turn of the loop starts the write.
    delete = Delete(Ref.of(ENDPOINTS, created), "")
    writing = asyncio.create_task(client.write(delete, timeout=0.2))
    asyncio.get_running_loop().call_soon(time.sleep, 0.3)
    with pytest.raises(Unreachable):
        await writing
    await client.list(SERVICES)
    assert not proxy.requests(is_write=True)


async def test_a_term_that_ends_just_before_sending_sends_nothing(api, namespace, proxy, client):
    created = world.create(api, namespace, "web", world.ips(1))
    leadership = SimpleNamespace(remaining=lambda: 100)
    delete = Delete(Ref.of(ENDPOINTS, created), "")
    writing = asyncio.create_task(client.write(delete, leadership=leadership))
    await asyncio.sleep(0)
    leadership.remaining = lambda: 0
    with pytest.raises(Unreachable):
        await writing
    await client.list(SERVICES)
    assert not proxy.requests(is_write=True)
