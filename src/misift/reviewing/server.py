"""The review server. It listens on loopback, and answers only requests with its token and a loopback Host header."""

import secrets
import socket
import tempfile
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, JSONResponse

from misift.errors import InputError
from misift.imaging.decoding import DecodeError
from misift.reviewing.page import render_page
from misift.reviewing.session import Change, ReviewSession
from misift.reviewing.thumbnails import render_image

MAX_UPLOAD_BYTES = 2**30
PAGE_HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}
IMAGE_HEADERS = {"Cache-Control": "private, max-age=86400", "X-Content-Type-Options": "nosniff"}


def build_app(session: ReviewSession, expected_token: str) -> FastAPI:
    async def require_token(token: str = "") -> None:
        if not secrets.compare_digest(token.encode(), expected_token.encode()):
            raise HTTPException(403, "open the address that misift browse printed, with its token")

    def require_embeddings() -> None:
        if not session.embeddings.done():  # a waiting request would hold one of the browser's few connections
            raise InputError("the embeddings are still being computed; try again when misift browse has finished them")

    app = FastAPI(dependencies=[Depends(require_token)], openapi_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    for error_type in InputError, DecodeError, OSError:
        app.add_exception_handler(error_type, lambda request, error: JSONResponse({"detail": str(error)}, 400))
    page = render_page(session.run.summary, session.page_data).encode()

    @app.get("/")
    def get_page() -> Response:
        return HTMLResponse(page, headers=PAGE_HEADERS)

    @app.post("/state")
    def exchange_state(changes: list[Change], revisions: Annotated[dict[str, str], Body()]) -> Response:
        if changes:
            session.record_changes(changes)
        return JSONResponse(session.get_state(revisions))

    @app.post("/decisions")
    async def load_decisions(request: Request, name: str) -> dict[str, Any]:
        if int(request.headers.get("content-length", MAX_UPLOAD_BYTES)) >= MAX_UPLOAD_BYTES:
            raise InputError("the limit for a file of decisions is 1 GiB")
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, Path(name).name)
            path.write_bytes(await request.body())
            try:
                decisions = await run_in_threadpool(session.run.record_decisions, path)
                return {"count": len(decisions)}
            except InputError as error:
                raise InputError(str(error).replace(f"{directory}/", "")) from None

    @app.get("/images/{row}")
    def get_image(row: int, side: Annotated[int | None, Query(gt=0)] = None) -> Response:
        session.require_row(row)
        data, image_format = render_image(session.run.dataset, row, side)
        return Response(data, media_type=f"image/{image_format}", headers=IMAGE_HEADERS)

    @app.get("/similar/{row}", dependencies=[Depends(require_embeddings)])
    def get_similar(row: int, count: Annotated[int, Query(gt=0)]) -> list[int]:
        return session.find_similar(row, count)

    @app.get("/map", dependencies=[Depends(require_embeddings)])
    def get_map() -> Response:
        return JSONResponse(session.map_coordinates)

    return app


def serve_review(session: ReviewSession, listener: socket.socket) -> None:
    """Print the address, and serve until interrupted."""
    token = secrets.token_urlsafe(24)
    app = build_app(session, token)
    print(f"Open http://127.0.0.1:{listener.getsockname()[1]}/?token={token}", flush=True)
    print("Decisions are saved as you make them. Stop with Ctrl-C.", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2)).run([listener])
