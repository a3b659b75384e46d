"""Requests to an instance: bounded in time, size and retries, and careful with the key."""

import contextlib
import json
import logging
import os
import random
import ssl
import time
from collections.abc import Iterator, Mapping
from typing import Any, Self

import httpx

from draftdock import __version__
from draftdock.findings.finding import DraftdockError
from draftdock.findings.wording import shorten, size
from draftdock.net import replies, rules
from draftdock.net.address import DEFAULT_PORTS, KEY_VARIABLE, Address, is_loopback, masked, redact
from draftdock.net.transport import open_transport, proxy_for
from draftdock.system.jsonfile import parse_json
from draftdock.system.limits import MIB

TIMEOUT = 15.0  # seconds of silence; DRAFTDOCK_HTTP_TIMEOUT changes it
BODY_TIMEOUTS = 4  # a whole reply may take this many, so that a trickle ends too
STREAM_TIMEOUTS = 20
RETRIES = 2
BACKOFF = 0.5  # seconds before the first retry; it doubles
LONGEST_WAIT = 30.0  # a longer Retry-After is reported, not waited for
REDIRECTS = 5
REPLY_BYTES = 8 * MIB  # a model takes about 300 bytes of /v1/models
_SHORTEST_SECRET = 8  # a placeholder such as "none" must not be cut out of models' names

log = logging.getLogger("draftdock.http")


class _Transient(Exception):
    """A failure that a retry may cure."""

    def __init__(self, message: str, wait: float | None = None, status: int | None = None) -> None:
        self.message, self.wait, self.status = message, wait, status


class Client:
    """Every failure is a `DraftdockError`; one with an HTTP status has it in `details`."""

    def __init__(self, address: Address, key: str = "", timeout: float | None = None) -> None:
        self.address = address
        self.timeout = timeout or default_timeout()
        self.sent_at = 0.0  # perf_counter() when the latest request left, for timing
        self._key = key
        self._secrets = [s for s in (key, *address.secrets) if len(s) >= _SHORTEST_SECRET]
        self._transports: dict[tuple[str, bytes], httpx.HTTPTransport] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for transport in self._transports.values():
            transport.close()

    def get_json(self, endpoint: str = "") -> Any:
        """GET an endpoint under /v1, such as "models", or the file that the address names."""
        if self.address.is_file and self._key:
            # A file may be on any host, which gets the key only if it asks for one.
            try:
                return self._json(endpoint, None, with_key=False)
            except DraftdockError as error:
                if error.finding.code != rules.KEY_REFUSED.code:
                    raise
        return self._json(endpoint, None)

    def post_json(self, endpoint: str, body: Mapping[str, Any]) -> Any:
        return self._json(endpoint, body)

    def stream(self, endpoint: str, body: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """POST, and yield each event as it arrives. Once a reply has begun there is no retry.

        A stream that is cut, carries an error, or ends with neither [DONE] nor a finish_reason
        raises SRV007.
        """
        subject = self._subject(endpoint)
        for attempt in range(RETRIES + 1):
            with self._retrying(subject, attempt):
                response = self._open(endpoint, body, "text/event-stream")
                break
        try:
            with contextlib.closing(response), self._network(response.request.url):
                yield from self._events(response, subject)
        except _Transient as failure:
            message = f"The stream broke off. {failure.message}"
            raise rules.BROKEN_STREAM.error(subject, message) from None

    def redact(self, text: str) -> str:
        return redact(text, self._secrets)

    def _events(self, response: httpx.Response, subject: str) -> Iterator[dict[str, Any]]:
        chunks = self._chunks(response, subject, STREAM_TIMEOUTS)
        if "event-stream" not in response.headers.get("content-type", "event-stream").lower():
            self._parse(b"".join(chunks), subject)  # names a login page or an error
            raise rules.BAD_REPLY.error(
                subject,
                "The server answered in one piece, not with a stream",
                hint="Check that no gateway in front of the instance turns streaming off.",
            )
        finished = False
        for data in replies.event_data(chunks):
            if data.strip() == b"[DONE]":
                return
            try:
                event = json.loads(data)
            except (ValueError, RecursionError):
                event = None
            if not isinstance(event, dict):
                raise _Transient("An event is not a JSON object")
            if event.get("error"):
                raise _Transient(f"The server says: {self._words(replies.error_in(event))}")
            choices = event.get("choices")
            for choice in choices if isinstance(choices, list) else ():
                finished |= isinstance(choice, dict) and bool(choice.get("finish_reason"))
            yield self._parse(data, subject)
        if not finished:
            raise _Transient("It ended with neither a finish_reason nor [DONE]")

    def _json(self, endpoint: str, body: Mapping[str, Any] | None, with_key: bool = True) -> Any:
        subject = self._subject(endpoint)
        for attempt in range(RETRIES + 1):
            with self._retrying(subject, attempt):
                response = self._open(endpoint, body, "application/json", with_key)
                with contextlib.closing(response), self._network(response.request.url):
                    data = b"".join(self._chunks(response, subject, BODY_TIMEOUTS))
                break
        return self._parse(data, subject)

    @contextlib.contextmanager
    def _retrying(self, subject: str, attempt: int) -> Iterator[None]:
        """Swallow a transient failure and wait, unless it is time to give up."""
        try:
            yield
        except _Transient as failure:
            wait, message = failure.wait, failure.message
            if wait is None:
                wait = BACKOFF * 2**attempt * random.uniform(0.75, 1)  # parallel jobs spread out
            if wait > LONGEST_WAIT:
                message += f", and asks for a wait of {wait:,.0f} s"
            elif attempt == RETRIES:
                message += f" ({RETRIES + 1} attempts)"
            else:
                log.info("%s: %s. Trying again in %.1f s", subject, message, wait)
                time.sleep(wait)
                return
            raise rules.UNREACHABLE.error(subject, message, status=failure.status) from None

    def _open(
        self, endpoint: str, body: Mapping[str, Any] | None, accept: str, with_key: bool = True
    ) -> httpx.Response:
        """Send one request and follow its redirects. Returns a 2xx reply, still unread."""
        subject = self._subject(endpoint)
        try:
            url = httpx.URL(self.address.url(endpoint))
        except (httpx.InvalidURL, ValueError):
            raise rules.BAD_SETTING.error(subject, "The URL is malformed") from None
        at_home = True
        for _ in range(REDIRECTS + 1):
            withheld = _reason_to_withhold(url, at_home)
            response = self._send(url, body, accept, self._key if with_key and not withheld else "")
            if response.is_success:
                return response
            with contextlib.closing(response):
                if not response.has_redirect_location:
                    raise self._failure(response, subject, withheld)
                following = self._redirect(url, response.headers["location"], subject)
            at_home = at_home and _same_server(url, following)
            if body is not None and not at_home:
                message = f"The request is redirected to {self._origin(following)}, another server"
                hint = "Prompts only go where you send them. If you trust it, give that address."
                raise rules.BAD_REPLY.error(subject, message, hint=hint)
            url = following
        raise rules.BAD_REPLY.error(subject, f"The server redirects more than {REDIRECTS} times")

    def _send(
        self, url: httpx.URL, body: Mapping[str, Any] | None, accept: str, key: str
    ) -> httpx.Response:
        headers = {"User-Agent": f"draftdock/{__version__}", "Accept": accept}
        headers["Accept-Encoding"] = "identity"  # compression would hold back a stream's tokens
        if key:
            headers["Authorization"] = f"Bearer {key}"
        if body is not None:
            headers["Content-Type"] = "application/json"
        request = httpx.Request(
            "GET" if body is None else "POST",
            url,
            headers=headers,
            content=None if body is None else json.dumps(body).encode(),
            extensions={"timeout": httpx.Timeout(self.timeout).as_dict()},
        )
        route = url.scheme, url.netloc
        if route not in self._transports:
            self._transports[route] = open_transport(url)
        self.sent_at = time.perf_counter()
        with self._network(url):
            response = self._transports[route].handle_request(request)
        response.request = request
        return response

    def _redirect(self, url: httpx.URL, location: str, subject: str) -> httpx.URL:
        try:
            following = url.join(location)
            usable = following.scheme in DEFAULT_PORTS and following.host
        except (httpx.InvalidURL, ValueError):
            usable = False
        if not usable or (following.port or 0) > 65535:
            raise rules.BAD_REPLY.error(subject, "The server redirects to a malformed address")
        if (url.scheme, following.scheme) == ("https", "http"):
            message = f"The server redirects from HTTPS to plain HTTP, {self._origin(following)}"
            raise rules.BAD_REPLY.error(subject, message)
        return following

    @contextlib.contextmanager
    def _network(self, url: httpx.URL) -> Iterator[None]:
        try:
            yield
        except httpx.DecodingError:
            raise rules.BAD_REPLY.error(self._origin(url), "The reply cannot be unpacked") from None
        except UnicodeError:  # from encoding the host for a look-up
            raise rules.BAD_SETTING.error(self._origin(url), "The host is malformed") from None
        except httpx.TransportError as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, ssl.SSLCertVerificationError):
                cause = cause.__cause__ or cause.__context__
            if isinstance(cause, ssl.SSLCertVerificationError):
                message = f"The certificate is refused: {cause.verify_message}"
                raise rules.UNTRUSTED.error(self._origin(url), message) from None
            proxy = proxy_for(url)
            route = f" through the proxy {masked(proxy)}" if proxy else ""
            if isinstance(error, httpx.TimeoutException):
                raise _Transient(f"No answer{route} within {self.timeout:g} s") from None
            raise _Transient(f"The connection{route} failed: {self._words(str(error))}") from None

    def _chunks(self, response: httpx.Response, subject: str, timeouts: int) -> Iterator[bytes]:
        allowed = self.timeout * timeouts
        deadline, total = time.monotonic() + allowed, 0
        for chunk in response.iter_bytes():
            total += len(chunk)
            if total > REPLY_BYTES:
                message = f"The reply is larger than the limit of {size(REPLY_BYTES)}"
                raise rules.BAD_REPLY.error(subject, message)
            if time.monotonic() > deadline:
                raise _Transient(f"The reply was still arriving after {allowed:g} s")
            yield chunk

    def _failure(self, response: httpx.Response, subject: str, withheld: str) -> Exception:
        status, words = response.status_code, ""
        # The status decides, even if the body cannot be read.
        with contextlib.suppress(httpx.HTTPError, DraftdockError, _Transient):
            words = replies.error_text(b"".join(self._chunks(response, subject, 1)))
        message = f"The server answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
        message += f": {self._words(words)}" if words else ""
        if status in (408, 409, 429) or status >= 500:
            return _Transient(message, replies.retry_after(response.headers), status)
        if status not in (401, 403):
            hint = "Put the proxy's user and password in its URL." if status == 407 else None
            return rules.REJECTED.error(subject, message, hint=hint, status=status)
        hint = None
        if not self._key:
            message += f". No key was sent, because {KEY_VARIABLE} is not set"
        elif withheld:
            message += f". The key was not sent {withheld}"
            hint = f"Give the https:// address of {self._words(response.request.url.host)} itself."
        return rules.KEY_REFUSED.error(subject, message, hint=hint, status=status)

    def _parse(self, data: bytes, subject: str) -> Any:
        if replies.is_html(data):
            raise rules.BAD_REPLY.error(subject, "The reply is an HTML page, such as a login form")
        try:
            value = self._clean(parse_json(data, subject))
        except DraftdockError as error:
            cause = self._words(error.finding.message.replace("The file", "The reply"))
            raise rules.BAD_REPLY.error(subject, cause) from None
        if isinstance(value, dict) and value.get("error"):
            message = f"The reply is an error: {self._words(replies.error_in(value))}"
            raise rules.BAD_REPLY.error(subject, message)
        return value

    def _clean(self, value: Any) -> Any:
        """A reply without the key, which a server may echo anywhere."""
        if isinstance(value, dict):
            return {self._clean(name): self._clean(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._clean(item) for item in value]
        return self.redact(value) if isinstance(value, str) else value

    def _words(self, text: str) -> str:
        """Another party's text for a message. Cutting it first could leave half a key."""
        return shorten(" ".join(redact(text, [self._key, *self._secrets]).split()), 300).rstrip(".")

    def _origin(self, url: httpx.URL) -> str:
        return self.redact(f"{url.scheme}://{url.netloc.decode()}")

    def _subject(self, endpoint: str) -> str:
        return self.address.url(endpoint).partition("?")[0]


def default_timeout(otherwise: float = TIMEOUT) -> float:
    text = os.environ.get("DRAFTDOCK_HTTP_TIMEOUT", "").strip()
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(text or otherwise)) <= 86_400:
            return seconds
    raise rules.BAD_SETTING.error(
        "DRAFTDOCK_HTTP_TIMEOUT",
        f"{text!r} is not a number of seconds between 0 and 86,400",
        hint="Set it to a value such as 60, or unset it.",
    )


def _reason_to_withhold(url: httpx.URL, at_home: bool) -> str:
    if not at_home:
        return "across a redirect to another server"
    return "over plain HTTP" if url.scheme == "http" and not is_loopback(url.host) else ""


def _same_server(old: httpx.URL, new: httpx.URL) -> bool:
    """The same host and port. httpx gives default ports as None, so 80 to 443 counts too."""
    return (old.host, old.port) == (new.host, new.port)
