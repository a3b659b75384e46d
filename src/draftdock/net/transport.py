"""The route to a server: its proxy and the trusted certificates, both from the environment."""

import os
import ssl
import urllib.request

import httpx

from draftdock.net import rules
from draftdock.net.address import DEFAULT_PORTS, is_loopback, masked

_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def proxy_for(url: httpx.URL) -> str | None:
    if url.scheme == "http" and is_loopback(url.host):
        return None  # this request may carry the key in the clear, so it stays on this machine
    proxies = urllib.request.getproxies_environment()
    host = f"{url.host}:{url.port or DEFAULT_PORTS[url.scheme]}"
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass_environment(host, proxies):  # type: ignore[attr-defined]
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def open_transport(url: httpx.URL) -> httpx.HTTPTransport:
    """A bare transport: httpx's client would log each URL with its query, and keep cookies."""
    proxy = proxy_for(url)
    secure_proxy = bool(proxy and proxy.startswith("https://"))
    # Loading the roots takes tens of milliseconds; an empty context trusts nobody.
    tls = url.scheme == "https" or secure_proxy
    context = _trust() if tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        route = httpx.Proxy(proxy, ssl_context=context if secure_proxy else None) if proxy else None
        return httpx.HTTPTransport(verify=context, proxy=route)
    except (ValueError, ImportError, httpx.InvalidURL):
        raise rules.BAD_SETTING.error(
            masked(proxy or ""),
            "The proxy that the environment names cannot be used",
            hint="Set HTTPS_PROXY to http://HOST:PORT, or list the server in NO_PROXY. A SOCKS "
            "proxy needs pip install socksio.",
        ) from None


def _trust() -> ssl.SSLContext:
    """The public roots, the system's (with SSL_CERT_DIR), and each CA file that is named."""
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    named = {os.environ.get(name): name for name in reversed(_CA_FILE_VARIABLES)}
    for path, name in named.items():
        try:
            if path:
                context.load_verify_locations(path)
        except OSError as error:
            cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else None
            raise rules.BAD_SETTING.error(
                str(path),
                f"The CA file that {name} names cannot be read: {cause or error.strerror}",
                hint=rules.UNTRUSTED.fix,
            ) from None
    return context
