"""Holds a kopf operator back until it leads, and ends it when it no longer does.

kopf can't be paused, and a standby whose handlers are filtered out with `when=` would strip the
leader's finalizers. So a standby waits in a startup handler, before kopf watches anything.
"""

import logging
import os
from typing import Any

import kopf

from planeguard.election.elector import Elector
from planeguard.kube.errors import ConfigError

logger = logging.getLogger("planeguard.election")


def gate_kopf(elector: Elector, *, registry: kopf.OperatorRegistry | None = None) -> None:
    """Register the startup, probe and cleanup handlers that put an operator under an election.

    Startup handlers that are registered earlier run on standbys too. Losing the Lease ends the
    process at once with status 1, for the kubelet to restart it.
    """
    releasing = False

    def exit_on_loss(leads: bool) -> None:
        if not leads and not releasing:
            # A graceful stop would let handlers, daemons and threads write for seconds more.
            logger.critical("Exiting, because this replica no longer holds %s", elector.ref)
            os._exit(1)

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

    @kopf.on.probe(id="leader-election", registry=registry)
    async def report(**_: Any) -> dict[str, str | bool | float]:
        return elector.status()

    @kopf.on.cleanup(id="leader-election", registry=registry)
    async def release(**_: Any) -> None:
        nonlocal releasing
        releasing = True
        await elector.stop()
