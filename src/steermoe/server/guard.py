"""What every request passes first: who may call, how much, and how many at once. Errors and metrics leave here."""

import asyncio
import secrets
import time
from contextlib import AsyncExitStack
from ipaddress import ip_address
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from steermoe.options import Limits
from steermoe.server.protocol import Refusal, refusal

OPEN = ("/", "/page.js", "/page.css", "/health")  # these tell nothing and do nothing, so they need no key
CHAT, AUDIO = "/v1/chat/completions", "/v1/audio/transcriptions"
CHAT_MEGABYTES = 64  # its body is held in memory
STALLED = 60  # seconds
BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, key: str | None, limits: Limits, registry: CollectorRegistry) -> None:
        self.app, self.key, self.limits = app, key, limits
        self.active = 0
        Gauge("steermoe_active_requests", "Running or waiting.", registry=registry).set_function(lambda: self.active)
        self.requests = Counter("steermoe_requests", "Finished requests.", ["path", "status"], registry=registry)
        self.seconds = Histogram(
            "steermoe_request_seconds", "Their times.", ["path"], registry=registry, buckets=BUCKETS
        )

    def _check_caller(self, path: str, headers: Headers) -> None:
        host, origin = headers.get("host", ""), headers.get("origin")
        try:
            foreign, name = origin is not None and urlsplit(origin).netloc != host, urlsplit(f"//{host}").hostname
        except ValueError:
            foreign, name = True, None
        # Without a key, another site could point a name of its own at this machine and so share its origin.
        if foreign or not (self.key or is_loopback(name)):
            raise Refusal(403, "requests from other origins are refused", code="foreign_origin")
        given = headers.get("authorization", "").partition(" ")[2].encode("latin-1")
        if self.key and path not in OPEN and not secrets.compare_digest(given, self.key.encode()):
            raise Refusal(401, "send the API key as `Authorization: Bearer KEY`", code="invalid_api_key")

    def _bounded(self, path: str, headers: Headers, receive: Receive) -> Receive:
        megabytes, seen = min(self.limits.megabytes, CHAT_MEGABYTES) if path == CHAT else self.limits.megabytes, 0

        coming = True

        def check(size: int) -> None:
            if size > megabytes * 1e6:
                raise Refusal(413, f"the request is larger than {megabytes:g} MB", code="request_too_large")

        async def counting() -> Message:
            nonlocal seen, coming
            try:
                message = await asyncio.wait_for(receive(), STALLED if coming else None)
            except TimeoutError:
                raise Refusal(408, f"nothing of the request came for {STALLED} s", code="request_timeout") from None
            coming = message.get("more_body", False)
            check(seen := seen + len(message.get("body", b"")))
            return message

        check(int(headers.get("content-length", 0)))
        return counting

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, began, status, works = Headers(scope=scope), time.monotonic(), 0, scope["method"] == "POST"

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        self.active += works
        try:
            self._check_caller(scope["path"], headers)
            if works and self.active > self.limits.requests:
                raise Refusal(429, "the queue is full; try again shortly", code="queue_full")
            # Closing an upload also stops the thread that is decoding it.
            async with AsyncExitStack() as cleanup:
                scope["state"] = {"cleanup": cleanup}
                await self.app(scope, self._bounded(scope["path"], headers, receive), noting)
        except Exception as error:
            if not status:
                await refusal(error).response()(scope, receive, noting)
        finally:
            self.active -= works
            path = scope["path"] if scope["path"] in (CHAT, AUDIO) else getattr(scope.get("route"), "path", "other")
            self.requests.labels(path, status).inc()
            self.seconds.labels(path).observe(time.monotonic() - began)
