"""Where the servers listen, and who may ask them."""

import errno
import os
import re
import socket
from contextlib import suppress
from dataclasses import dataclass

from popmask.core.errors import InputError
from popmask.flows.proxies import is_loopback

DOWNLOAD_AUTH = "POPMASK_DOWNLOAD_AUTH"
REVIEW_PORT = 4202


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @property
    def url(self) -> str:
        """As seen from this machine."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def credentials(self, variable: str) -> str | None:
        """USER:PASSWORD from the environment, which any address but loopback requires."""
        found = os.environ.get(variable) or None
        if found is None and not is_loopback(self.host):
            raise InputError(f"'{self.host}' is not loopback, so it needs a password. Set {variable} to USER:PASSWORD.")
        if found and not all(found.partition(":")):
            raise InputError(f"{variable} must have the form USER:PASSWORD.")
        return found

    def claim(self, option: str) -> socket.socket:
        """Listening at once, so that nothing can take the port between the check and its use."""
        try:
            return socket.create_server(
                (self.host, self.port), family=socket.AF_INET6 if ":" in self.host else socket.AF_INET
            )
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise InputError(
                    f"Port {self.port} is in use. Stop what holds it, or choose another {option}."
                ) from None
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
            raise InputError(f"Cannot listen on {self.host}, port {self.port}: {reason}.") from None

    def bound_to(self, listener: socket.socket) -> "Address":
        """With the port that was chosen for port 0."""
        return Address(self.host, listener.getsockname()[1])


@dataclass(frozen=True)
class ReviewAddress:
    """The review site's options, as they were given."""

    host: str
    port: int | None
    url: str | None
    has_usual_ports: bool
    """Whether the other servers have. If not, this may be one service of several, and another may want the port."""

    def public_url(self) -> str | None:
        """--review-url as a browser spells an origin. Passwords may leave this machine only under TLS."""
        if self.url is None:
            if not is_loopback(self.host):
                raise InputError(
                    f"'{self.host}' is not loopback, so the review site needs TLS in front of it. "
                    "Give the https:// address as --review-url."
                )
            return None
        url = self.url.rstrip("/").lower()
        found = re.fullmatch(r"https?://([a-z0-9._-]+|\[[0-9a-f:]+])(?::([1-9][0-9]*))?", url)
        if found is None or int(found[2] or 0) > 65535:
            raise InputError("--review-url must be https://HOST or https://HOST:PORT, with no path.")
        host = found[1].strip("[]")
        if url.startswith("http:") and not (is_loopback(host) or host.endswith(".localhost")):
            raise InputError("--review-url must start with https://, unless it names this machine's loopback.")
        return url.removesuffix(":443" if url.startswith("https:") else ":80")

    def claim(self) -> socket.socket:
        """The port that was asked for, or that a proxy expects. Otherwise the usual one if it is free, or any."""
        if self.port is not None or self.url:
            return Address(self.host, REVIEW_PORT if self.port is None else self.port).claim("--review-port")
        if self.has_usual_ports:
            with suppress(InputError):
                return Address(self.host, REVIEW_PORT).claim("--review-port")
        return Address(self.host, 0).claim("--review-port")
