"""Finds the API server, and keeps the credentials for it current."""

import asyncio
import ipaddress
import os
import ssl
import tempfile
import time
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from planeguard.kube.credentials import Credential, fetch_credential, read_pem
from planeguard.kube.errors import ConfigError
from planeguard.kube.kubeconfig import Context, read_context

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True, slots=True)
class Access:
    """What a request needs in order to be let in."""

    headers: tuple[tuple[str, str], ...] = field(repr=False)
    tls: ssl.SSLContext


class Connection:
    """One API server and one identity. Any number of clients can share it."""

    def __init__(self, context: Context, *, in_cluster: bool = False) -> None:
        self.in_cluster = in_cluster
        self.namespace = context.namespace
        self.server = _server(context)
        self.tls_name: str | None = context.cluster.get("tls-server-name") or None
        self._context = context
        self._proxy = context.cluster.get("proxy-url") or None
        self._proxies: dict[str, str | None] = {}
        self._lock = asyncio.Lock()
        self._access: Access | None = None
        self._pems: tuple[bytes, bytes] | None = None
        self._expires = 0.0
        self.proxy_for(self.server)

    @property
    def is_near(self) -> bool:
        """The server is on the cluster's network or on this machine, where bandwidth is cheap."""
        return self.in_cluster or urlsplit(self.server).hostname in _LOOPBACK

    async def access(self) -> Access:
        """The current credentials, fetched again when they expire."""
        if self._access is None or time.monotonic() >= self._expires:
            async with self._lock:
                if self._access is None or time.monotonic() >= self._expires:
                    credential = await fetch_credential(self._context.user)
                    self._access = Access(self._headers(credential), self._tls(credential))
                    self._expires = time.monotonic() + credential.lifetime
        return self._access

    def refused(self, access: Access) -> None:
        """Note a 401, so that the next request fetches new credentials."""
        if access is self._access:
            self._expires = 0.0

    def proxy_for(self, server: str) -> str | None:
        if server not in self._proxies:
            proxy = self._proxy or _proxy_from_environment(server)
            if proxy and not proxy.startswith(("http://", "https://")):
                raise ConfigError("the proxy's URL must start with http:// or https://")
            self._proxies[server] = proxy
        return self._proxies[server]

    def _headers(self, credential: Credential) -> tuple[tuple[str, str], ...]:
        user = self._context.user
        headers = [
            ("Authorization", credential.authorization),
            ("Impersonate-User", user.get("as")),
            ("Impersonate-Uid", user.get("as-uid")),
            *(("Impersonate-Group", group) for group in user.get("as-groups") or ()),
        ]
        return tuple((name, str(value)) for name, value in headers if value)

    def _tls(self, credential: Credential) -> ssl.SSLContext:
        cluster = self._context.cluster
        pems = read_pem(cluster, "certificate-authority"), credential.certificate
        # Connections are pooled by TLS context, so keep it while the certificates stay.
        if self._access is not None and pems == self._pems:
            return self._access.tls
        tls = _tls_context(*pems, verify=cluster.get("insecure-skip-tls-verify") is not True)
        self._pems = pems
        return tls


async def load_connection(kubeconfig: str | None = None, context: str | None = None) -> Connection:
    """Use the given file, else KUBECONFIG, else the Pod's account, else ~/.kube/config."""
    default = Path("~/.kube/config").expanduser() if os.environ.get("HOME") else None
    listed = os.environ.get("KUBECONFIG", "")
    if kubeconfig:
        connection = Connection(read_context([Path(kubeconfig).expanduser()], context))
    elif listed:
        paths = [Path(path).expanduser() for path in listed.split(os.pathsep) if path]
        if not (present := [path for path in paths if path.exists()]):
            raise ConfigError(f"KUBECONFIG is {listed}, but there is no such file")
        connection = Connection(read_context(present, context))
    elif not context and (pod := _pod_context()):
        connection = Connection(pod, in_cluster=True)
    elif default and default.exists():
        connection = Connection(read_context([default], context))
    else:
        raise ConfigError(
            "no kubeconfig: pass --kubeconfig, set KUBECONFIG or create ~/.kube/config"
        )
    await connection.access()
    return connection


def _pod_context() -> Context | None:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if not host or not (SERVICE_ACCOUNT / "token").exists():
        return None
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    namespace = SERVICE_ACCOUNT / "namespace"
    return Context(
        name="in-cluster",
        namespace=namespace.read_text().strip() if namespace.exists() else "default",
        cluster={
            "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt"),
        },
        user={"tokenFile": str(SERVICE_ACCOUNT / "token")},
    )


def _server(context: Context) -> str:
    server: str = context.cluster.get("server", "").strip().rstrip("/")
    if server and "://" not in server:
        server = f"https://{server}"
    try:
        url = urlsplit(server)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in url.netloc:
        raise ConfigError(
            f"the cluster of context {context.name!r} needs a server such as https://host:6443"
        )
    return server


def _tls_context(authority: bytes, certificate: bytes, *, verify: bool) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if not verify:
            tls.check_hostname = False
            tls.verify_mode = ssl.CERT_NONE
        elif authority:
            tls.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
            tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As Go, trust an intermediate.
        else:
            tls.load_default_certs()
    except (ssl.SSLError, ValueError):
        raise ConfigError("the certificate-authority holds no PEM certificate") from None
    if certificate:
        try:
            # The ssl module reads keys only from files. This one is private and short-lived.
            with tempfile.NamedTemporaryFile() as file:
                file.write(certificate)
                file.flush()
                tls.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            raise ConfigError(
                "the client-certificate and client-key are not a matching, unencrypted PEM pair"
            ) from None
        except OSError as error:
            raise ConfigError(f"a client certificate needs a temporary folder: {error}") from None
    return tls


def _proxy_from_environment(server: str) -> str | None:
    """HTTPS_PROXY and NO_PROXY as Go reads them: ranges count, and loopback is never proxied."""
    url = urlsplit(server)
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(url.scheme)
    if not proxy or url.hostname == "localhost" or urllib.request.proxy_bypass(url.netloc):
        return None
    for entry in ("127.0.0.0/8", "::1", *proxies.get("no", "").split(",")):
        try:
            if ipaddress.ip_address(url.hostname or "") in ipaddress.ip_network(entry.strip()):
                return None
        except ValueError:
            continue
    return proxy if "://" in proxy else f"http://{proxy}"
