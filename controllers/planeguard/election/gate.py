"""Holds a kopf operator back until it leads, and ends it when it no longer does.

kopf can't be paused, and a standby whose handlers are filtered out with `when=` would strip the
leader's finalizers. So a standby waits in a startup handler, before kopf watches anything.
"""

import asyncio
import logging
import os
from typing import Any

import kopf

from planeguard.election.elector import Elector
from planeguard.kube.errors import ConfigError

logger = logging.getLogger("planeguard.election")

# kopf's name for the task of a daemon or a timer, and how long it lets one linger at its exit.
_DAEMON_TASK_PREFIX = "runner of "
_DAEMON_GRACE = 5.0


def gate_kopf(elector: Elector, *, registry: kopf.OperatorRegistry | None = None) -> None:
    """Register the startup, probe and cleanup handlers that put an operator under an election.

    Startup handlers that are registered earlier run on standbys too. Losing the Lease ends the
    process at once with status 1, for the kubelet to restart it.
    """
    releasing = False
    late_releases: list[asyncio.Task[None]] = []

    def exit_on_loss(leads: bool) -> None:
        if not leads and not releasing:
            # A graceful stop would let handlers, daemons and threads write for seconds more.
            logger.critical("Exiting, because this replica no longer holds %s", elector.ref)
            os._exit(1)

    async def step_down() -> None:
        nonlocal releasing
        await _end_daemons()
        releasing = True
        await elector.stop()

    def step_down_on_failure(activities: asyncio.Task[Any]) -> None:
        """kopf runs no cleanup handler when a later startup handler fails."""
        if not releasing and not activities.cancelled() and activities.exception():
            late_releases.append(asyncio.create_task(step_down()))

    @kopf.on.startup(id="leader-election", registry=registry, errors=kopf.ErrorsMode.PERMANENT)
    async def campaign(settings: kopf.OperatorSettings, **_: Any) -> None:
        # Peering would pause the leader for as long as a dead replica's entry lasts.
        settings.peering.standalone = True
        try:
            await elector.start()
        except ConfigError as error:
            raise kopf.PermanentError(str(error)) from None
        try:
            await elector.wait_until_leading()
        except BaseException:
            await elector.stop()  # kopf runs no cleanup handler after an unfinished startup.
            raise
        elector.subscribe(exit_on_loss)
        if activities := asyncio.current_task():
            activities.add_done_callback(step_down_on_failure)

    @kopf.on.probe(id="leader-election", registry=registry)
    async def report(**_: Any) -> dict[str, str | bool | float]:
        return elector.status()

    @kopf.on.cleanup(id="leader-election", registry=registry)
    async def release(**_: Any) -> None:
        await step_down()


async def _end_daemons() -> None:
    """kopf leaves busy daemons and timers running through its cleanup, so past the release."""
    tasks = [t for t in asyncio.all_tasks() if t.get_name().startswith(_DAEMON_TASK_PREFIX)]
    if not tasks:
        return
    logger.info("Keeping the Lease until the daemons and timers have ended")
    await asyncio.wait(tasks, timeout=_DAEMON_GRACE)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)  # A synchronous one ends only when its thread returns.
