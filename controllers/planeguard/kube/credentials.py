"""Turns a kubeconfig's user entry into a token or a client certificate."""

import asyncio
import base64
import binascii
import math
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

from planeguard.api.resources import Object
from planeguard.kube.errors import ConfigError

# The kubelet replaces a projected token two minutes or more before it expires.
_REREAD_AFTER = 60.0
_EXPIRY_MARGIN = 10.0
# Long enough for a person to sign in through a browser.
_PLUGIN_TIMEOUT = 120.0


@dataclass(frozen=True, slots=True)
class Credential:
    authorization: str = field(default="", repr=False)
    certificate: bytes = field(default=b"", repr=False)
    """The client certificate and its key, as PEM."""
    lifetime: float = _REREAD_AFTER
    """The seconds until it must be fetched again."""


async def fetch_credential(user: Object) -> Credential:
    """Read the user's files or run its plugin. A token that is set outranks a plugin."""
    certificate = read_pem(user, "client-certificate")
    key = read_pem(user, "client-key")
    if bool(certificate) != bool(key):
        raise ConfigError("the kubeconfig's user needs both client-certificate and client-key")
    pair = certificate + b"\n" + key if certificate else b""

    if user.get("tokenFile"):
        token = _read(user, "tokenFile").decode("utf-8-sig", errors="replace")
        return Credential(_bearer(token), pair)
    if user.get("token"):
        return Credential(_bearer(user["token"]), pair)
    if user.get("exec"):
        return await _run_plugin(user["exec"], pair)
    if user.get("auth-provider") or user.get("username"):
        return Credential(await _legacy_authorization(user), pair)
    return Credential("", pair)


def read_pem(entry: Object, key: str) -> bytes:
    """The content of the field `<key>-data`, or else of the file that `<key>` names."""
    if data := entry.get(f"{key}-data"):
        try:
            return base64.b64decode("".join(data.split()), validate=True)
        except (binascii.Error, ValueError):
            raise ConfigError(f"the kubeconfig's {key}-data is not base64") from None
    return _read(entry, key) if entry.get(key) else b""


def _read(entry: Object, key: str) -> bytes:
    try:
        return Path(entry[key]).read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read the {key} {entry[key]}: {error.strerror}") from None


def _bearer(token: str) -> str:
    token = token.strip()
    if not token or not token.isascii() or not token.isprintable():
        raise ConfigError("the token is empty, or holds characters that no token has")
    return f"Bearer {token}"


async def _run_plugin(plugin: object, pair: bytes) -> Credential:
    # Imported on demand: it takes longer than the rest of start-up, and a Pod never needs it.
    from kubernetes.aio.config import ConfigException
    from kubernetes.aio.config.exec_provider import ExecProvider
    from kubernetes.aio.config.kube_config import ConfigNode

    if not isinstance(plugin, dict):
        raise ConfigError("the kubeconfig's exec must have a command and an apiVersion")
    failed = f"the kubeconfig's exec plugin {plugin.get('command')} failed"
    try:
        async with asyncio.timeout(_PLUGIN_TIMEOUT):
            status = await ExecProvider(ConfigNode("exec", plugin)).run()
        if status.get("clientCertificateData"):
            pair = f"{status['clientCertificateData']}\n{status['clientKeyData']}".encode()
        elif not status.get("token"):
            raise ConfigError(f"{failed}: it gave neither a token nor a certificate")
        lifetime = math.inf
        if expiry := status.get("expirationTimestamp"):
            left = datetime.fromisoformat(expiry).timestamp() - time.time()
            lifetime = max(left - _EXPIRY_MARGIN, 1.0)
        return Credential(_bearer(status["token"]) if status.get("token") else "", pair, lifetime)
    except TimeoutError:
        raise ConfigError(f"{failed}: no answer in {_PLUGIN_TIMEOUT:g}s") from None
    except OSError as error:
        hint = " ".join(str(plugin.get("installHint") or "").split())
        raise ConfigError(f"{failed}: {error.strerror}. {hint}".rstrip(". ")) from None
    except ConfigException as error:
        raise ConfigError(f"{failed}: {' '.join(str(error).split())}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ConfigError(f"{failed}: its settings or its answer are malformed") from None


async def _legacy_authorization(user: Object) -> str:
    """The header for an auth-provider such as OIDC, or for a user name and password."""
    from kubernetes.aio.config.kube_config import KubeConfigLoader

    document = {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {}}],
        "users": [{"name": "only", "user": user}],
    }
    loaded = SimpleNamespace(api_key={})
    try:
        await KubeConfigLoader(document).load_and_set(loaded)
        return str(loaded.api_key["BearerToken"])
    except Exception as error:  # The loader raises all kinds, and their text may quote secrets.
        raise ConfigError(
            f"the kubeconfig's auth-provider or password gave no token ({type(error).__name__}): "
            "sign in again, or use an exec plugin"
        ) from None
