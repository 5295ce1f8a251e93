"""The one way to a server: errors raise, calls time out, safe calls are retried and lists come back whole."""

import base64
import hmac
import itertools
import os
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import format_datetime
from functools import cached_property
from http import HTTPStatus
from http.cookiejar import DefaultCookiePolicy
from typing import Any, TypeAlias, TypeVar
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from cytomorph.errors import CytomineError, DeadlockError, RefusedError, UnavailableError
from cytomorph.workspace.cytomine.generations import TRAITS, Generation, ServerTraits

MAX_OPEN_CONNECTIONS = 64

Json: TypeAlias = dict[str, Any]
Result = TypeVar("Result")

# How many images are in flight at once.
CONCURRENCY = 16
PAGE_SIZE = 2000
# Current servers report these as the client's fault.
DATABASE_CLASH = re.compile("LockAcquisition|OptimisticLock|StaleState|StaleObjectState|deadlock detected")
ENVIRONMENT = ("CYTOMINE_HOST", "CYTOMINE_PUBLIC_KEY", "CYTOMINE_PRIVATE_KEY")


@dataclass(frozen=True, repr=False)
class Keys:
    """An account's pair of keys, which never show in its `repr`."""

    public: str
    private: str

    def hide(self, text: str) -> str:
        """Take the keys out of a text."""
        return text.replace(self.private, "<private key>").replace(self.public, "<public key>")


@dataclass(frozen=True)
class Signature(requests.auth.AuthBase):
    """Servers from before December 2025 sign the URL too."""

    keys: Keys
    covers_url: bool

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Sign a request."""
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

    def send(self, method: str, path: str, *, timeout: float, allow_redirects: bool, **parts: Any) -> requests.Response:
        """Send one request to a path under /api/. Its `parts` are those of `requests.Request`."""
        request = requests.Request(method, f"{self.url}/api/{path}", auth=self.signature, **parts)
        prepared = self._session.prepare_request(request)
        return self._session.send(prepared, timeout=timeout, allow_redirects=allow_redirects, **self._environment)

    @cached_property
    def _environment(self) -> Mapping[str, Any]:
        """The proxies and the certificate authorities. Looking them up takes as long as all the rest of a request."""
        return self._session.merge_environment_settings(self.url, {}, None, None, None)


@dataclass(frozen=True)
class RetryPolicy:
    """Seconds of silence after which a call fails, and how a failed one is repeated."""

    timeout: float = 60
    attempts: int = 9
    first_pause: float = 0.2

    def pause(self, failures: int) -> None:
        """Wait, for longer after more failures."""
        time.sleep(self.first_pause * 2 ** min(failures - 1, 6) * random.uniform(0.75, 1.25))


class Connection:
    """A server, as seen by the owner of a pair of keys. Safe to share between threads."""

    def __init__(self, host: str, keys: Keys, retry_policy: RetryPolicy | None = None) -> None:
        self.retry_policy = retry_policy or RetryPolicy()
        self.keys = Keys(keys.public.strip(), keys.private.strip())
        if not all(key and key.isascii() and key.isprintable() for key in (self.keys.public, self.keys.private)):
            raise CytomineError("A key is empty or holds odd characters. Copy both from your Cytomine account page.")
        self.user = self._sign_in(host.strip().partition("#")[0])

    @classmethod
    def from_environment(cls) -> "Connection":
        """Sign in with the host and the keys that the environment holds."""
        if missing := [name for name in ENVIRONMENT if not os.environ.get(name)]:
            raise CytomineError(f"Set {' and '.join(missing)}. The keys are on your account page in Cytomine.")
        host, public, private = (os.environ[name] for name in ENVIRONMENT)
        return cls(host, Keys(public, private))

    @property
    def url(self) -> str:
        """The server's address."""
        return self._transport.url

    @cached_property
    def generation(self) -> Generation:
        """The server's generation, by the signature that it takes and whether it knows jobs."""
        if not self._transport.signature.covers_url:
            return Generation.CURRENT
        has_jobs = self.user.get("algo") or self.find("software.json", max=1) is not None
        return Generation.LEGACY if has_jobs else Generation.SPRING

    @property
    def traits(self) -> ServerTraits:
        """What this server's generation can do."""
        return TRAITS[self.generation]

    def is_up(self) -> bool:
        """Tell whether the server answers at all."""
        try:
            self.retry(lambda: self.call("GET", "user/current.json"), attempts=3)
        except UnavailableError:
            return False
        return True

    def get(self, path: str, **query: Any) -> Any:
        """Get JSON, with retries."""
        return self.retry(lambda: self.call("GET", path, params=query))

    def find(self, path: str, **query: Any) -> Any | None:
        """Get something that may not exist."""
        with unless_missing():
            return self.get(path, **query)
        return None

    def collection(self, path: str, **query: Any) -> list[Any]:
        """Get a whole list. Some routes page by `max` and `offset`, others by `size` and `page`."""
        rows: list[Any] = []
        size = PAGE_SIZE
        for page in itertools.count():
            reply = self.get(path, **query, max=0, offset=len(rows), size=size, page=page)
            fresh = reply["collection"]
            if rows and (not fresh or fresh[0] in rows):
                break
            rows += fresh
            if len(rows) >= reply.get("size", 0):
                return rows
            if not rows:
                break
            size = size if page else len(fresh)
        raise UnavailableError(f"{self.url} sent only part of the list {path}. It may have changed meanwhile.")

    def download(self, path: str, *, attempts: int | None = None, **query: Any) -> bytes:
        """Get a file, with retries."""
        # Legacy servers redirect to their image server. The signature is not passed on to another host.
        return self.retry(lambda: self._send("GET", path, params=query, allow_redirects=True).content, attempts)

    def put(self, path: str, body: Json) -> Any:
        """Replace a record, with retries."""
        return self.retry(lambda: self.call("PUT", path, json=body))

    def delete(self, path: str) -> None:
        """Make sure that something is gone."""
        with unless_missing():
            self.retry(lambda: self.call("DELETE", path))

    def create(self, path: str, exists: Callable[[], Any], **options: Any) -> Any:
        """Post something once, and give the reply. After a failure, what `exists` finds stands for it."""
        tries = itertools.count()

        def attempt() -> Any:
            return (next(tries) and exists()) or self.call("POST", path, **options)

        try:
            return self.retry(attempt)
        except RefusedError:
            # Another worker may have been first.
            if found := exists():
                return found
            raise

    def call(self, method: str, path: str, **options: Any) -> Any:
        """Send one request, never repeated, and give its JSON."""
        response = self._send(method, path, allow_redirects=False, **options)
        is_batch = isinstance(options.get("json"), list)
        try:
            reply = response.json() if response.content else {}
        except requests.JSONDecodeError:
            if is_batch:
                raise UnavailableError(f"{self.url} did not save everything sent to {path}.") from None
            raise CytomineError(f"{self.url} does not answer like a Cytomine server. Check the address.") from None
        if is_batch:
            self._check_batch(path, response.status_code, reply)
        return reply

    def retry(self, action: Callable[[], Result], attempts: int | None = None) -> Result:
        """Repeat an action that is safe to repeat, with growing pauses, while the server is unavailable."""
        for failures in range(1, attempts or self.retry_policy.attempts):
            try:
                return action()
            except UnavailableError:
                self.retry_policy.pause(failures)
        return action()

    def _send(self, method: str, path: str, **options: Any) -> requests.Response:
        try:
            response = self._transport.send(method, path, timeout=self.retry_policy.timeout, **options)
        except requests.exceptions.SSLError:
            raise CytomineError(
                f"No trusted HTTPS connection to {self.url}. If its certificate is your institution's own, name that "
                "authority's file in REQUESTS_CA_BUNDLE. If it has no HTTPS, start the host with http://."
            ) from None
        except requests.exceptions.InvalidURL:
            raise CytomineError(f"{self.keys.hide(self.url)} is not a server's address.") from None
        except requests.RequestException as error:
            cause = "took too long to answer" if isinstance(error, requests.Timeout) else "cannot be reached"
            raise UnavailableError(f"{self.keys.hide(self.url)} {cause} ({method} {path}).") from None
        status = response.status_code
        if status < HTTPStatus.MULTIPLE_CHOICES:
            return response
        if response.is_redirect:
            raise _RedirectError(f"{self.url} redirects {method} {path} elsewhere.", response)
        detail = f"{method} {path}: HTTP {status}{self._explanation(response)}"
        if DATABASE_CLASH.search(response.text):
            raise DeadlockError(f"{self.url} failed on {detail}.")
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in (408, 429):
            raise UnavailableError(f"{self.url} failed on {detail}.")
        raise RefusedError(f"{self.url} refused {detail}.", status)

    def _explanation(self, response: requests.Response) -> str:
        try:
            reply = response.json()
            text = reply.get("errors") or reply.get("message") or reply.get("detail")
        except (requests.JSONDecodeError, AttributeError):
            return ""
        return (
            f", {self.keys.hide(str(text.get('message', text) if isinstance(text, dict) else text))[:200]}"
            if text
            else ""
        )

    def _check_batch(self, path: str, status: int, reply: Any) -> None:
        """Spring servers answer 200 to every batch, and put the true status in the body, if they manage to write it."""
        if status == HTTPStatus.OK and reply.get("status", status) == HTTPStatus.OK:
            return
        errors = reply.get("data", reply).get("errors") or []
        reason = f": {self.keys.hide(str(errors[0].get('message')))[:200]}" if errors else ""
        raise UnavailableError(f"{self.url} did not save everything sent to {path}{reason}.")

    def _sign_in(self, host: str) -> Json:
        # The form that covers the URL goes first, because the other can be replayed against any URL.
        for covers_url in (True, False):
            self._transport = Transport(host, Signature(self.keys, covers_url))
            try:
                attempts = min(self.retry_policy.attempts, 6)
                user = self.retry(lambda: self.call("GET", "user/current.json"), attempts)
            except RefusedError as error:
                if isinstance(error, _RedirectError) and error.is_upgrade_of(self.url):
                    return self._sign_in(error.origin)
                if error.status == HTTPStatus.NOT_FOUND:
                    raise CytomineError(f"{self.url} has no Cytomine API. Check the address.") from None
            else:
                return {key: user.get(key) for key in ("id", "username", "algo", "job", "user")}
        raise CytomineError(
            f"{self.url} does not accept these keys. Copy the public and the private key from your account page "
            "in Cytomine, and check that they are not swapped."
        )


class _RedirectError(RefusedError):
    def __init__(self, message: str, response: requests.Response) -> None:
        super().__init__(message, response.status_code)
        self._target = urlsplit(response.headers["location"])
        self.origin = f"https://{self._target.netloc}"

    def is_upgrade_of(self, url: str) -> bool:
        """BIAFLOWS hands its apps an http:// address even when the server wants https://."""
        source = urlsplit(url)
        return (source.scheme, self._target.scheme) == ("http", "https") and source.hostname == self._target.hostname


@contextmanager
def unless_missing() -> Iterator[None]:
    """Leave the block quietly if the server answers that something does not exist."""
    try:
        yield
    except RefusedError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
