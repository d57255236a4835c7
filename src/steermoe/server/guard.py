"""What every request passes first: who may call, how much, and how many at once. Errors and metrics leave here."""

import asyncio
import re
import secrets
import time
from contextlib import AsyncExitStack
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from steermoe.options import Limits
from steermoe.server.protocol import Refusal, refusal

OPEN = re.compile(r"/|/health|/page/[\w.]+")  # these tell nothing and do nothing, so they need no key
KEY_PROTOCOL = "openai-insecure-api-key."  # a browser's socket can send no header, so it offers this with the key
CHAT, AUDIO, TRANSLATIONS = "/v1/chat/completions", "/v1/audio/transcriptions", "/v1/audio/translations"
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

    def _check_caller(self, scope: Scope, headers: Headers) -> None:
        host, origin = headers.get("host", ""), headers.get("origin")
        try:
            foreign, name = (
                origin not in (None, *self.limits.origins) and urlsplit(origin).netloc != host,
                urlsplit(f"//{host}").hostname,
            )
        except ValueError:
            foreign, name = True, None
        # Without a key, another site could point a name of its own at this machine and so share its origin.
        if foreign or not (self.key or is_loopback(name)):
            raise Refusal(403, "requests from other origins are refused", code="foreign_origin")
        offered = [own.removeprefix(KEY_PROTOCOL) for own in scope.get("subprotocols", ()) if KEY_PROTOCOL in own]
        given = (
            headers.get("authorization", "").partition(" ")[2].encode("latin-1") or unquote("".join(offered)).encode()
        )
        if self.key and not OPEN.fullmatch(scope["path"]) and not secrets.compare_digest(given, self.key.encode()):
            cause = "the API key is wrong" if given else "send the API key as `Authorization: Bearer KEY`"
            raise Refusal(401, cause, code="invalid_api_key")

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
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        headers, began, status, is_socket = Headers(scope=scope), time.monotonic(), 0, scope["type"] == "websocket"
        works = is_socket or scope["method"] == "POST"

        async def noting(message: Message) -> None:
            nonlocal status
            status = 101 if message["type"] == "websocket.accept" else message.get("status", status)
            await send(message)

        self.active += works
        try:
            self._check_caller(scope, headers)
            if works and self.active > self.limits.requests:
                raise Refusal(429, "the queue is full; try again shortly", code="queue_full")
            # Closing an upload also stops the thread that is decoding it.
            async with AsyncExitStack() as cleanup:
                scope["state"] = {"cleanup": cleanup}
                await self.app(scope, receive if is_socket else self._bounded(scope["path"], headers, receive), noting)
        except Exception as error:
            if not status:
                await refusal(error).response()(scope, receive, noting)
        finally:
            self.active -= works
            path = (
                scope["path"]
                if scope["path"] in (CHAT, AUDIO, TRANSLATIONS)
                else getattr(scope.get("route"), "path", "other")
            )
            self.requests.labels(path, status).inc()
            self.seconds.labels(path).observe(time.monotonic() - began)
