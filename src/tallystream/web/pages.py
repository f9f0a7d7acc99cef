"""The pages and their files. They hold no data, so they need no token."""

from importlib.metadata import distribution
from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

STATIC = Path(__file__).parent / "static"
_SWAGGER_UI = ("fastapi-offline", "fastapi_offline/static")
_LIBRARIES = {
    "plotly.min.js": ("plotly", "plotly/package_data"),
    "swagger-ui-bundle.js": _SWAGGER_UI,
    "swagger-ui.css": _SWAGGER_UI,
}
"""Each file's Python package, and its folder there."""

router = APIRouter(include_in_schema=False)


def page(name: str) -> FileResponse:
    return FileResponse(STATIC / name)


@router.get("/")
async def dashboard() -> FileResponse:
    return page("dashboard.html")


@router.get("/docs")
async def api_docs() -> FileResponse:
    return page("docs.html")


@router.get("/static/{name:path}")
async def own_file(name: str, request: Request) -> Response:
    return await _file(STATIC, name, request)


@router.get("/libraries/{name}")
async def library_file(name: str, request: Request) -> Response:
    if name not in _LIBRARIES:
        raise HTTPException(404)
    package, folder = _LIBRARIES[name]
    return await _file(str(distribution(package).locate_file(folder)), name, request)


async def _file(folder: str | Path, name: str, request: Request) -> Response:
    """A browser keeps the file but asks whether it has changed, so an upgrade shows at once."""
    response = await StaticFiles(directory=folder).get_response(name, request.scope)
    response.headers["Cache-Control"] = "no-cache"
    return response
