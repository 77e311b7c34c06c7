"""The one place that carries out plans."""

import logging
import time
from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter

from planeguard.api.resources import Object, Resource
from planeguard.api.writes import Create, Delete, Event, Update, Write
from planeguard.kube.client import Client, verb
from planeguard.kube.errors import ApiError, NotLeading, Unreachable
from planeguard.kube.events import EventRecorder
from planeguard.kube.feed import Feed
from planeguard.kube.leadership import Leadership

log = logging.getLogger(__name__)

# Above the 10 s that an admission webhook gets by default, so that its failure is reported.
_TIMEOUT = 15.0
# A write that is still needed is tried again within a minute.
_FORGET_REFUSAL_AFTER = 90.0


class Applier:
    """Writes only while this replica leads, and puts each result in its cache at once.

    So the next plan for the same object never rests on the state from before the write.
    """

    def __init__(
        self,
        client: Client,
        leadership: Leadership,
        feeds: Mapping[Resource, Feed],
        events: EventRecorder,
        metrics: CollectorRegistry,
        *,
        dry_run: bool = False,
    ) -> None:
        self._client = client
        self._leadership = leadership
        self._feeds = feeds
        self._events = events
        self._dry_run = dry_run
        self._refusals: dict[tuple[Resource, str], tuple[str, float]] = {}
        self._writes = Counter(
            "planeguard_writes",
            "Writes sent to the API server, apart from the Lease and Events.",
            ["resource", "verb", "result"],
            registry=metrics,
        )

    async def apply(self, writes: Iterable[Write], events: Iterable[Event] = ()) -> None:
        """Make the writes in order, then record the Events. The first failure ends it."""
        for write in writes:
            if self._dry_run:
                log.info("Dry run: would %s %s", verb(write), write.ref)
                log.debug("Dry run: %s", write)
            else:
                await self._write(write)
        for event in events:
            self.record(event)

    def record(self, event: Event) -> None:
        if self._dry_run:
            log.info("Dry run: would record %s on %s: %s", event.reason, event.about, event.message)
        else:
            self._events.record(event)

    def problems(self) -> list[str]:
        """The writes that RBAC has lately refused."""
        now = time.monotonic()
        return [text for text, until in self._refusals.values() if now < until]

    async def rehearse(self, write: Write) -> None:
        """Have the server check a write, with quotas and webhooks, but store nothing."""
        await self._client.write(write, timeout=self._timeout(), dry_run=True)

    async def _write(self, write: Write) -> None:
        timeout, ref, result = self._timeout(), write.ref, "success"
        feed, key = self._feeds.get(ref.resource), (ref.namespace, ref.name)
        if feed is not None:
            feed.writing.add(key)
        try:
            answer = await self._client.write(write, timeout=timeout)
        except Unreachable:
            result = "unreachable"
            raise
        except ApiError as error:
            result = str(error.status)
            if error.unauthorised:
                until = time.monotonic() + _FORGET_REFUSAL_AFTER
                self._refusals[ref.resource, verb(write)] = str(error), until
            if not error.vanished or isinstance(write, Create):
                raise
            # A subresource is also "not found" when its CRD doesn't declare it.
            if isinstance(write, Delete) or not write.subresource:
                self._forget(write)
            if not isinstance(write, Delete):
                raise
        else:
            self._refusals.pop((ref.resource, verb(write)), None)
            log.debug("Did %s %s", verb(write), ref)
            # An object with finalizers outlives its deletion, and comes back with a timestamp.
            if isinstance(write, Delete) and not _is_held(answer):
                self._forget(write)
            elif feed is not None:
                feed.cache.store(answer)
        finally:
            if feed is not None:
                feed.writing.discard(key)
            self._writes.labels(ref.resource, verb(write), result).inc()

    def _timeout(self) -> float:
        if (remaining := self._leadership.remaining()) <= 0:
            raise NotLeading("this replica does not hold the Lease")
        return min(remaining, _TIMEOUT)

    def _forget(self, write: Write) -> None:
        ref = write.ref
        if isinstance(write, Create | Update):
            version = write.body["metadata"].get("resourceVersion")
        else:
            version = write.resource_version
        if version and (feed := self._feeds.get(ref.resource)):
            feed.cache.remove((ref.namespace, ref.name), int(version))


def _is_held(answer: Object) -> bool:
    return bool(answer.get("metadata", {}).get("finalizers"))
