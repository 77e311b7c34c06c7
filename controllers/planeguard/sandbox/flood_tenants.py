"""The process behind a Flood: the tenants, and the admission webhook that holds their requests."""

import asyncio
import contextlib
import ssl
import sys
from pathlib import Path
from typing import Any

import aiohttp
import orjson
from aiohttp import web

_CONFIG_MAP = orjson.dumps({"metadata": {"name": "noise"}})


class Tenants:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._webhook_called = False
        self._sending: set[object] = set()

    async def flood(self) -> None:
        settings = self._settings
        await self._serve_webhook()
        trust = ssl.create_default_context(cafile=settings["authority"])
        connector = aiohttp.TCPConnector(ssl=trust, limit=0)
        tracing = aiohttp.TraceConfig()
        tracing.on_request_headers_sent.append(self._sent)
        async with (
            aiohttp.ClientSession(connector=connector, trace_configs=[tracing]) as session,
            asyncio.timeout(settings["at_most"]),
            asyncio.TaskGroup() as tenants,
        ):
            # Until the API server knows of the webhook, a flood would take only CPU.
            while not self._webhook_called:
                await self._create(session, settings["tokens"][0])
            self._sending.clear()
            tokens = settings["tokens"] * settings["requests_each"]
            for token in tokens:
                tenants.create_task(self._keep_creating(session, token))
            while len(self._sending) < len(tokens):
                await asyncio.sleep(0.05)
            Path(settings["held"]).touch()

    async def _keep_creating(self, session: aiohttp.ClientSession, token: str) -> None:
        while True:
            await self._create(session, token)

    async def _create(self, session: aiohttp.ClientSession, token: str) -> None:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        url = f"{self._settings['url']}?dryRun=All"
        with contextlib.suppress(aiohttp.ClientError):
            async with session.post(url, data=_CONFIG_MAP, headers=headers) as reply:
                await reply.read()
                if reply.ok:
                    return
        await asyncio.sleep(self._settings["hold"])

    async def _sent(self, *_: object) -> None:
        self._sending.add(asyncio.current_task())

    async def _serve_webhook(self) -> None:
        serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        serving.load_cert_chain(self._settings["certificate"], self._settings["key"])
        webhook = web.Application()
        webhook.router.add_post("/", self._admit)
        runner = web.AppRunner(webhook, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self._settings["port"], ssl_context=serving).start()

    async def _admit(self, request: web.Request) -> web.Response:
        self._webhook_called = True
        review = orjson.loads(await request.read())
        response = {"uid": review.pop("request")["uid"], "allowed": True}
        await asyncio.sleep(self._settings["hold"])
        return web.json_response({**review, "response": response})


if __name__ == "__main__":
    with contextlib.suppress(TimeoutError):
        asyncio.run(Tenants(orjson.loads(Path(sys.argv[1]).read_bytes())).flood())
