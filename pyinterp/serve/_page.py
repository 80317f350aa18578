"""The page at /, which compares tenants' answers."""

from importlib import resources

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_FILES = {
    "/": ("index.html", "text/html"),
    "/page/page.js": ("page.js", "text/javascript"),
    "/page/style.css": ("style.css", "text/css"),
}
# The browser then loads nothing from elsewhere, and lets no script turn a string into HTML.
_POLICY = (
    "default-src 'self'; img-src data:; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


def routes() -> list[Route]:
    return [_route(path, *file) for path, file in _FILES.items()]


def _route(path: str, name: str, media_type: str) -> Route:
    content = resources.read_binary("pyinterp.serve", "page", name)

    async def file(request: Request) -> Response:
        return Response(content, 200, {"Content-Security-Policy": _POLICY}, media_type)

    return Route(path, file)
