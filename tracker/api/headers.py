"""The headers that tell a browser what an answer may do. A route's own come first."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tracker.api.gate import ASSETS

ALWAYS = {
    b"content-security-policy": b"default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    b"frame-ancestors 'none'",
    b"x-content-type-options": b"nosniff",
    b"x-frame-options": b"DENY",
    b"referrer-policy": b"same-origin",
}
UNCACHED = ALWAYS | {b"cache-control": b"no-store"}
# Swagger UI starts from a script in its page.
API_DOCS = UNCACHED | {
    b"content-security-policy": b"default-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    b"frame-ancestors 'none'"
}


class SecurityHeaders:
    def __init__(self, app: ASGIApp, docs_path: str) -> None:
        self.app = app
        self.docs_path = docs_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                path, own = scope["path"], message.get("headers", [])
                wanted = (
                    API_DOCS if path == self.docs_path else ALWAYS if path.startswith(ASSETS) else UNCACHED
                )
                present = {name for name, _ in own}
                added = [pair for pair in wanted.items() if pair[0] not in present]
                message = {**message, "headers": [*own, *added]}
            await send(message)

        await self.app(scope, receive, send_with_headers)
