"""Where the servers listen, and who may ask them."""

import errno
import os
import socket
from dataclasses import dataclass

from popmask.core.errors import InputError
from popmask.flows.proxies import is_loopback

DOWNLOAD_AUTH = "POPMASK_DOWNLOAD_AUTH"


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
