import asyncio
import gc
import weakref

from planeguard.manager.garbage import collect_garbage


async def test_a_cycle_is_freed_although_nothing_is_allocated():
    error, freed = type("Failure", (Exception,), {})(), asyncio.Event()
    error.cause = error
    weakref.finalize(error, freed.set)
    gc.disable()
    try:
        del error
        assert not freed.is_set()
        collector = asyncio.create_task(collect_garbage(shortest_pause=0.01))
        await asyncio.wait_for(freed.wait(), 30)
        collector.cancel()
    finally:
        gc.enable()
