"""A small synchronous API client, independent of the one under test. It never retries."""

import contextlib
import socket
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any, Self
from urllib.parse import urlencode

import orjson
import urllib3

from planeguard.api.resources import EVENTS, Object, Resource

_Objects = list[Object]


class RequestFailed(Exception):
    def __init__(self, request: str, status: int, message: str) -> None:
        super().__init__(f"{request}: {status} {message}")
        self.status = status
        self.message = message


class Api:
    """Safe to share between threads. The namespace of a cluster-scoped object is ""."""

    def __init__(self, url: str, authority: Path, token: str) -> None:
        self.url = url
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": "planeguard-sandbox"}
        self._pool = urllib3.PoolManager(ca_certs=str(authority), maxsize=32, retries=False)

    def close(self) -> None:
        self._pool.clear()

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = 60,
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        """The reply, whatever its status. With no reply, raises urllib3's HTTPError."""
        query = urlencode({name: value for name, value in (params or {}).items() if value != ""})
        return self._pool.request(
            method,
            f"{self.url}{path}?{query}" if query else f"{self.url}{path}",
            body=None if body is None else orjson.dumps(body),
            headers={**self._headers, "Content-Type": "application/json", **(headers or {})},
            timeout=timeout,
            preload_content=not stream,
        )

    def call(self, method: str, path: str, body: object = None, **options: Any) -> Object:
        """The decoded reply. Raises RequestFailed for an error status."""
        reply = self.request(method, path, body, **options)
        _check(f"{method} {path}", reply)
        decoded: Object = orjson.loads(reply.data)
        return decoded

    def get(self, resource: Resource, namespace: str, name: str) -> Object:
        return self.call("GET", resource.path(namespace, name))

    def find(self, resource: Resource, namespace: str, name: str) -> Object | None:
        try:
            return self.get(resource, namespace, name)
        except RequestFailed as error:
            if error.status == 404:
                return None
            raise

    def list(
        self, resource: Resource, namespace: str = "", labels: str = "", fields: str = ""
    ) -> _Objects:
        params = {"labelSelector": labels, "fieldSelector": fields}
        items: _Objects = self.call("GET", resource.path(namespace), params=params)["items"]
        return items

    def create(self, resource: Resource, body: Object) -> Object:
        """Create the object in the namespace that its metadata names."""
        path = resource.path(body["metadata"].get("namespace", ""))
        return self.call("POST", path, _typed(resource, body))

    def create_all(self, resource: Resource, bodies: Iterable[Object]) -> _Objects:
        with ThreadPoolExecutor(8) as threads:
            return [*threads.map(lambda body: self.create(resource, body), bodies)]

    def replace(self, resource: Resource, body: Object, subresource: str = "") -> Object:
        meta = body["metadata"]
        path = resource.path(meta.get("namespace", ""), meta["name"], subresource)
        return self.call("PUT", path, _typed(resource, body))

    def patch(
        self, resource: Resource, namespace: str, name: str, patch: Object, subresource: str = ""
    ) -> Object:
        """Apply a JSON merge patch."""
        path = resource.path(namespace, name, subresource)
        headers = {"Content-Type": "application/merge-patch+json"}
        return self.call("PATCH", path, patch, headers=headers)

    def delete(
        self, resource: Resource, namespace: str, name: str, missing_ok: bool = False
    ) -> None:
        try:
            self.call("DELETE", resource.path(namespace, name))
        except RequestFailed as error:
            if not (missing_ok and error.status == 404):
                raise

    def events(self, namespace: str = "", name: str = "", reason: str = "") -> _Objects:
        """Events, optionally only those about one object or with one reason."""
        wanted = {"involvedObject.name": name, "reason": reason}
        fields = ",".join(f"{field}={value}" for field, value in wanted.items() if value)
        return self.list(EVENTS, namespace, fields=fields)

    def watch(
        self, resource: Resource, namespace: str = "", labels: str = "", fields: str = ""
    ) -> "Watch":
        """Start recording every change from now on."""
        path = resource.path(namespace)
        selectors = {"labelSelector": labels, "fieldSelector": fields}
        listed = self.call("GET", path, params=selectors)
        since = listed["metadata"]["resourceVersion"]
        params = {**selectors, "watch": "true", "resourceVersion": since}
        reply = self.request("GET", path, params=params, timeout=None, stream=True)
        _check(f"WATCH {path}", reply)
        return Watch(listed["items"], reply)


@dataclass(frozen=True)
class Change:
    type: str
    object: Object
    time: float  # time.monotonic() on arrival
    size: int  # bytes on the wire


class Watch:
    """Collects one watch's changes in the background. It does not reconnect."""

    def __init__(self, initial: _Objects, reply: urllib3.BaseHTTPResponse) -> None:
        self.initial = initial
        self.changes: list[Change] = []
        self._reply = reply
        self._thread = threading.Thread(target=self._collect, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def open(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        stream = getattr(self._reply.connection, "sock", None)
        if self.open and stream is not None:
            with contextlib.suppress(OSError):
                # The plain socket's method: TLS state belongs to the reading thread.
                socket.socket.shutdown(stream, socket.SHUT_RDWR)
        self._thread.join()
        self._reply.close()

    def _collect(self) -> None:
        with contextlib.suppress(urllib3.exceptions.HTTPError, OSError):
            for line in self._reply:
                event = orjson.loads(line)
                self.changes.append(Change(event["type"], event["object"], monotonic(), len(line)))


def _typed(resource: Resource, body: Object) -> Object:
    return {"apiVersion": resource.api_version, "kind": resource.kind, **body}


def _check(request: str, reply: urllib3.BaseHTTPResponse) -> None:
    if reply.status < 400:
        return
    try:
        message = orjson.loads(reply.data)["message"]
    except (ValueError, KeyError):
        message = reply.data.decode(errors="replace")
    raise RequestFailed(request, reply.status, message)
