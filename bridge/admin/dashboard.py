"""Serves the dashboard's files. They hold no data: the page gets that from the admin API."""

import hashlib
from importlib.resources import files
from pathlib import PurePath

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

# Not the system's table of types, which may call a module plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then refuses to parse any string as markup, even at our own scripts' request.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    # Checked on each use, so that an upgrade never mixes old modules with new ones.
    "cache-control": "no-cache",
}


def dashboard_routes() -> list[BaseRoute]:
    # One route for all files, since every request that comes later is matched against each route.
    assets = {
        file.name: _Asset(file.read_bytes(), media_type)
        for file in (files("bridge.admin") / "static").iterdir()
        if (media_type := _TYPES.get(PurePath(file.name).suffix))
    }
    page = assets.pop("index.html")

    async def static(request: Request) -> Response:
        if asset := assets.get(request.path_params["name"]):
            return await asset.serve(request)
        raise HTTPException(404)

    return [Route("/", page.serve), Route("/static/{name}", static)]


class _Asset:
    def __init__(self, content: bytes, media_type: str) -> None:
        self._content = content
        self._media_type = media_type
        self._headers = _HEADERS | {"etag": f'"{hashlib.sha256(content).hexdigest()[:16]}"'}

    async def serve(self, request: Request) -> Response:
        if self._headers["etag"] in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=self._headers)
        return Response(self._content, headers=self._headers, media_type=self._media_type)
