"""Fetching a version from the download server, or from any web server that holds its files."""

from pathlib import Path

import httpx

from popmask.core.errors import InputError, PopmaskError

_SECONDS = 60


class Server:
    """A web server and an address on it. Its password is kept out of every URL, since httpx logs them."""

    def __init__(self, address: str) -> None:
        try:
            url = httpx.URL(address)
        except httpx.InvalidURL:
            url = httpx.URL()
        # An unescaped / ? or # in a password would make a host and a path of its pieces.
        if not url.host or b"@" in url.raw_path or "@" in url.fragment:
            raise InputError(
                "The release's address is not valid. In a password write / as %2F, ? as %3F and # as %23, "
                "and after the host write @ as %40."
            )
        self.url = url.copy_with(userinfo=b"", fragment=None)
        self.shown = str(self.url.copy_with(query=None))
        self._auth = (url.username, url.password) if url.userinfo else None
        self._client = httpx.Client(follow_redirects=True, timeout=_SECONDS)

    def close(self) -> None:
        self._client.close()

    def download(self, url: httpx.URL, file: Path) -> httpx.URL | None:
        """Save a file, and give its address after any redirects, or None if the server has no such file."""
        is_same_server = url.netloc == self.url.netloc and url.scheme in (self.url.scheme, "https")
        try:
            with self._client.stream("GET", url, auth=self._auth if is_same_server else None) as answer:
                if answer.status_code == httpx.codes.NOT_FOUND:
                    return None
                self._require_success(answer)
                with file.open("wb") as writing:
                    writing.writelines(answer.iter_bytes())
                return answer.url
        except httpx.HTTPError as error:
            raise PopmaskError(
                f"{self.shown} could not be downloaded ({type(error).__name__}). Check the address and the network."
            ) from None

    def _require_success(self, answer: httpx.Response) -> None:
        if answer.status_code == httpx.codes.UNAUTHORIZED:
            problem = "did not accept the password" if self._auth else "needs a password"
            raise InputError(f"{self.shown} {problem}. Give it as {self.url.scheme}://USER:PASSWORD@HOST/NAME/latest/.")
        if not answer.is_success:
            kind = InputError if answer.is_client_error else PopmaskError
            raise kind(f"{self.shown} could not be downloaded: the server answered with status {answer.status_code}.")
