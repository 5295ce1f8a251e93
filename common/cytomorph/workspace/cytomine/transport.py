"""Single signed requests."""

import base64
import hmac
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import format_datetime
from http.cookiejar import DefaultCookiePolicy
from typing import Any

import requests
from requests.adapters import HTTPAdapter

MAX_OPEN_CONNECTIONS = 64


@dataclass(frozen=True, repr=False)
class Keys:
    public: str
    private: str

    def hide(self, text: str) -> str:
        return text.replace(self.private, "<private key>").replace(self.public, "<public key>")


@dataclass(frozen=True)
class Signature(requests.auth.AuthBase):
    """Servers from before December 2025 sign the URL too."""

    keys: Keys
    covers_url: bool

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["date"] = format_datetime(datetime.now(UTC))
        fields = [str(request.method), "", request.headers.get("content-type", ""), request.headers["date"]]
        if self.covers_url:
            fields.append("/api/" + request.path_url.partition("/api/")[2])
        digest = hmac.digest(self.keys.private.encode(), "\n".join(fields).encode(), "sha1")
        request.headers["authorization"] = f"CYTOMINE {self.keys.public}:{base64.b64encode(digest).decode()}"
        return request


class Transport:
    """An HTTP session with one server. A host without a scheme is reached by HTTPS."""

    def __init__(self, host: str, signature: Signature) -> None:
        self.signature = signature
        self.url = (host if host.startswith(("http://", "https://")) else f"https://{host}").removesuffix("/")
        self._session = requests.Session()
        self._session.headers.update({"accept": "application/json, */*", "X-Requested-With": "XMLHTTPRequest"})
        # A session cookie would outrank the keys.
        self._session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=MAX_OPEN_CONNECTIONS))

    def send(self, method: str, path: str, **options: Any) -> requests.Response:
        """Send one request to a path under /api/, with the options of `requests.request`."""
        return self._session.request(method, f"{self.url}/api/{path}", auth=self.signature, **options)
