"""A viser server that answers only those who know its address."""

import secrets
import socket
from contextlib import redirect_stdout
from dataclasses import replace
from http import HTTPStatus
from typing import Any
from unittest.mock import patch

import viser
from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response


class PrivateServer(viser.ViserServer):
    """Serves at `url`, whose path is a random key: viser alone shows its scene to any page or user that connects.

    If `port` is taken, the next free one is used; 0 means any.
    """

    def __init__(self, title: str, host: str, port: int) -> None:
        if not 0 <= port <= 65535:
            raise ValueError(f"port must be from 0 to 65535, not {port}")
        try:  # viser waits for ever on an address that it cannot bind
            socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
        except OSError as error:
            raise OSError(f"cannot listen on {host!r}, which must be an address of this machine: {error}") from None
        self._key = secrets.token_urlsafe(16)
        # viser has no hook for requests, so ours goes in as it starts to listen. It would also print a keyless address.
        with patch("websockets.asyncio.server.serve", side_effect=self._serve) as guard, redirect_stdout(None):
            super().__init__(host, port, label=title, verbose=False)
        if not guard.called:
            self.stop()
            raise OSError(f"viser {viser.__version__} cannot be kept private: pip install viser==1.1.1")
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.get_port()}/{self._key}/"

    def _serve(self, *args: Any, process_request: Any, **options: Any) -> serve:
        def admit(connection: ServerConnection, request: Request) -> Response | None:
            key, _, rest = request.path.removeprefix("/").partition("/")
            if not secrets.compare_digest(ascii(key), ascii(self._key)):
                return connection.respond(HTTPStatus.FORBIDDEN, "Open the whole address that the viewer printed.\n")
            return process_request(connection, replace(request, path=f"/{rest}"))

        return serve(*args, process_request=admit, **options)

    def request_share_url(self, verbose: bool = True) -> None:
        """viser would let any page that connects open a public tunnel to this server."""
