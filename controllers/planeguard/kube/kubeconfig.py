"""Reads kubeconfig files and picks a context, by kubectl's rules.

The `kubernetes` package's reader lets the last file's current-context win where kubectl takes the
first, fails on empty and UTF-16 files, and quotes credentials in its errors. No error here quotes
a file's content.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from planeguard.api.resources import Object
from planeguard.kube.errors import ConfigError

_SECTIONS = {"contexts": "context", "clusters": "cluster", "users": "user"}
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_TEXT_FIELDS = (
    *_PATH_FIELDS,
    *("certificate-authority-data", "client-certificate-data", "client-key-data", "token"),
    *("server", "proxy-url", "tls-server-name", "cluster", "user", "namespace", "as"),
)


@dataclass(frozen=True, slots=True)
class Context:
    """A context's cluster and user entries, with every path in them absolute."""

    name: str
    namespace: str
    cluster: Object
    user: Object = field(repr=False)


def read_context(paths: Sequence[Path], name: str | None) -> Context:
    """The named context, or the current one. The first file to define something wins."""
    where = "kubeconfig " + os.pathsep.join(map(str, paths))
    merged: dict[str, dict[str, Object]] = {section: {} for section in _SECTIONS}
    for path in paths:
        document = _read(path)
        name = name or _text(document.get("current-context"))
        for section, entries in merged.items():
            for entry_name, entry in _entries(path, document, section):
                entries.setdefault(entry_name, entry)

    known = ", ".join(sorted(merged["contexts"])) or "none"
    if not name:
        raise ConfigError(f"{where} has no current-context: pass --context (it has: {known})")
    if name not in merged["contexts"]:
        raise ConfigError(f"{where} has no context {name!r} (it has: {known})")
    context = merged["contexts"][name]

    def lookup(section: str) -> Object:
        kind = _SECTIONS[section]
        wanted = context.get(kind, "")
        if wanted not in merged[section]:
            raise ConfigError(f"{where}: context {name!r} names the unknown {kind} {wanted!r}")
        return merged[section][wanted]

    user = lookup("users") if context.get("user") else {}
    return Context(name, context.get("namespace") or "default", lookup("clusters"), user)


def _read(path: Path) -> Object:
    try:
        # Given bytes, PyYAML finds the encoding by the byte order mark.
        document = next(yaml.safe_load_all(path.read_bytes()), None) or {}
    except OSError as error:
        raise ConfigError(f"cannot read kubeconfig {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        raise ConfigError(f"kubeconfig {path} is not valid YAML{line}") from None
    if not isinstance(document, dict) or document.get("kind", "Config") != "Config":
        raise ConfigError(f"{path} is not a kubeconfig: it needs clusters, users and contexts")
    return document


def _entries(path: Path, document: Object, section: str) -> list[tuple[str, Object]]:
    kind = _SECTIONS[section]
    listed = document.get(section) or []
    if not isinstance(listed, list) or not all(
        isinstance(item, dict) and "name" in item and isinstance(item.get(kind) or {}, dict)
        for item in listed
    ):
        raise ConfigError(f"kubeconfig {path}: {section} must be a list of name and {kind}")
    folder = path.absolute().parent
    return [(_text(item["name"]), _resolve(item.get(kind) or {}, folder)) for item in listed]


def _resolve(entry: Object, folder: Path) -> Object:
    """The entry with its paths taken from the folder of the file that it stands in."""
    entry = entry | {key: _text(entry[key]) for key in _TEXT_FIELDS if key in entry}
    entry |= {key: str(folder / entry[key]) for key in _PATH_FIELDS if entry.get(key)}
    plugin = entry.get("exec")
    # A bare command is looked up in PATH instead.
    if isinstance(plugin, dict) and os.sep in (command := _text(plugin.get("command"))):
        entry["exec"] = plugin | {"command": str(folder / command)}
    return entry


def _text(value: object) -> str:
    """YAML reads an unquoted name such as 2024 as a number."""
    return "" if value is None else str(value)
