"""The routes, and the process that serves them."""

import logging
import socket
import time
from collections.abc import Callable
from importlib.resources import files
from multiprocessing.pool import ThreadPool
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from steermoe.api import Model
from steermoe.errors import SteerMoEError, naming
from steermoe.live import warm_up
from steermoe.options import DecodeOptions, Limits
from steermoe.server.chat import completions
from steermoe.server.engine import Engine
from steermoe.server.guard import AUDIO, CHAT, TRANSLATIONS, Guard, is_loopback
from steermoe.server.protocol import MODEL, Event, check_model, refusal
from steermoe.server.realtime import realtime
from steermoe.server.transcriptions import transcriptions
from steermoe.text.languages import language_name

TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
POLICY = "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'"

log = logging.getLogger(__name__)


def create_app(loaded: Model, options: DecodeOptions, key: str | None, limits: Limits) -> FastAPI:
    app, registry = FastAPI(openapi_url=None), CollectorRegistry()
    app.state.engine = Engine(model := loaded.core, loaded.writer, options, limits)
    ProcessCollector(registry=registry)
    app.add_middleware(Guard, key=key, limits=limits, registry=registry)
    if limits.origins:  # outside the guard, so that its refusals can be read there too
        shared: Any = {"allow_methods": ["GET", "POST"], "allow_headers": ["*"], "expose_headers": ["Steermoe-Warning"]}
        app.add_middleware(CORSMiddleware, allow_origins=limits.origins, **shared)
    app.add_exception_handler(HTTPException, lambda _, error: refusal(error).response())
    app.post(AUDIO)(transcriptions)
    app.post(TRANSLATIONS)(transcriptions)
    app.post(CHAT)(completions)
    app.websocket("/v1/realtime")(realtime)
    card = {"id": MODEL, "object": "model", "created": int(time.time()), "owned_by": "steermoe"}

    @app.get("/v1/models")
    async def models() -> Event:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name}")
    async def one_model(name: str) -> Event:
        return card | {"id": check_model(name)}

    @app.get("/v1/languages")
    def languages() -> Event:
        codes = {*(model.decoder.languages if model.has_decoder else ()), *model.fallback_languages}
        return {"object": "list", "data": [{"code": code, "name": language_name(code)} for code in sorted(codes)]}

    @app.get("/health")
    async def health() -> Event:
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    pages = {file.name: file.read_bytes() for file in (files(__package__) / "page").iterdir()}

    @app.get("/")
    @app.get("/page/{name}")
    async def page(request: Request) -> Response:
        if (name := request.path_params.get("name", "index.html")) not in pages:
            raise HTTPException(404)
        return Response(pages[name], 200, {"Content-Security-Policy": POLICY}, TYPES[name.rpartition(".")[2]])

    return app


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("stopping, once the running requests are done")
        await super().shutdown(sockets)


def serve(
    load: Callable[[], Model], options: DecodeOptions, host: str, port: int, key: str | None, limits: Limits
) -> None:
    """Until it is interrupted; requests that are running then finish first."""
    if not key and not is_loopback(host):
        raise SteerMoEError(f"{host} can be reached from other machines; set STEERMOE_API_KEY, or give --api-key")
    with naming(f"{host}, port {port}"):
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address[:2], family=family).close()  # a port that is taken is found before the models load

    def prepare() -> Model:
        """With all that requests need, so that a healthy server is a ready one."""
        model = load()
        if model.writer.hears and model.core.config.architecture.llm:
            model.core.llm  # noqa: B018
        warm_up(model.core, options)
        return model

    # A thread that has run torch keeps its OpenMP workers until it ends. With two such teams they stop spinning
    # between operations, which about halves the speed of the one that works.
    with ThreadPool(1) as thread:
        app = create_app(thread.apply(prepare), options, key, limits)
    with naming(f"{host}, port {port}"), socket.create_server(address[:2], family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        log.info("serving on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        # A fast client's answer to a ping waits behind its audio. One that has gone is found by its silence instead.
        config = uvicorn.Config(app, log_level="warning", lifespan="off", timeout_keep_alive=75, ws_ping_timeout=None)
        _Server(config).run([listener])
