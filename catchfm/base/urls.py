"""URLs of databases and object stores. A config holds one without its secrets, which stay in this process's memory."""

import re
from typing import Any
from urllib.parse import quote, unquote

_SCHEME = re.compile(r"([a-z][\w+:.-]+)://", re.IGNORECASE)
# People do not escape their passwords, so one may hold any character. What only looks like one is a port.
_LOGIN = re.compile(
    r"(?P<user>[^:/?\[]*):(?!\d+(/[^@?]*)?\?|\d+/[^@]*$)(?P<password>.*?)@(?=[^@?]*(\?\w+=|$))", re.DOTALL
)
_SECRET_OPTION = re.compile(r"\w*(password|passwd|pwd|secret|token|access_key)\w*=", re.IGNORECASE)

_given: dict[str, tuple[str, list[str]]] = {}  # for each URL without secrets, the whole one and those secrets


def scheme(path: str | None) -> str | None:
    """None for a path that is no URL."""
    found = _SCHEME.match(path or "")
    return found[1].lower() if found else None


def without_secrets(value: Any) -> Any:
    """Any plain value, less the passwords and keys in its URLs."""
    if isinstance(value, dict):
        return {key: without_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(item) for item in value]
    return _public(value) if isinstance(value, str) and scheme(value) else value


def with_secrets(url: str) -> str:
    """As it was given to this process. Only a driver may see it."""
    return _given[url][0] if url in _given else url


def reason(error: Exception, url: str) -> str:
    """The first line of a driver's message in brackets, or nothing if the message quotes a secret."""
    secrets = _given[url][1] if url in _given else []
    text = str(error).strip()
    if not text or any(spelt in text for secret in secrets for spelt in (secret, unquote(secret)) if spelt):
        return ""
    return f" ({' '.join(text.splitlines()[0].split()).rstrip('.')})"


def _public(url: str) -> str:
    start, slashes, rest = url.partition("://")
    public = whole = start + slashes
    secrets = []
    if login := _LOGIN.match(rest):
        user, password = (quote(unquote(part), safe="") for part in login.group("user", "password"))
        is_key = scheme(url) == "s3"  # whose user is an access key
        secrets += [user, password] if is_key else [password]
        public += "" if is_key or not user else f"{user}@"
        whole += f"{user}:{password}@"
        rest = rest[login.end() :]
    place, _, query = rest.partition("?")
    options = re.split(r"&(?=\w+=)", query) if query else []
    secrets += [option.partition("=")[2] for option in options if _SECRET_OPTION.match(option)]
    if not secrets:
        return url
    kept = "&".join(option for option in options if not _SECRET_OPTION.match(option))
    public += f"{place}?{kept}" if kept else place
    _given[public] = whole + rest, secrets
    return public
