"""Where a cluster is and how to sign in to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

_TOKEN = re.compile(r"(?:PVEAPIToken=)?([^\s!]+@[^\s!@]+)!([^\s=]+)=([!-~]+)")


@dataclass(frozen=True)
class Endpoint:
    """Give `token` (`user@realm!name=secret`), or `user` and `password`.

    `realm` applies to a `user` that names none. A failed read goes round all the URLs again
    `retries` times, `retry_wait` seconds apart. Bad values raise ValueError.
    """

    urls: Sequence[str]
    token: str | None = field(default=None, repr=False)
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    realm: str = "pam"
    ca_file: str | Path | None = None
    verify_tls: bool = True
    # Above the 30 s that Proxmox waits for another node, so that its verdict reaches us.
    timeout: float = 35.0
    retries: int = 2
    retry_wait: float = 1.0

    def __post_init__(self) -> None:
        urls = [self.urls] if isinstance(self.urls, str) else self.urls
        object.__setattr__(self, "urls", tuple(_normal_url(url) for url in urls))
        if not self.urls:
            raise ValueError("urls is empty: give at least one, such as https://pve1:8006")
        if bool(self.token) == bool(self.password) or (self.password and not self.user):
            raise ValueError("give either a token, or a user and a password")
        if self.timeout <= 0 or self.retries < 0 or self.retry_wait < 0:
            raise ValueError("timeout must be above 0, and retries and retry_wait at least 0")
        self.credentials()

    def credentials(self) -> dict[str, str]:
        """The sign-in as proxmoxer takes it."""
        if not self.token:
            user = (self.user or "").strip()
            user = user if "@" in user else f"{user}@{self.realm}"
            return {"user": user, "password": self.password or ""}
        token = self.token.lstrip("\ufeff").strip()
        parts = _TOKEN.fullmatch(token)
        if not parts or not token.isascii():
            raise ValueError("the token must look like user@realm!name=secret")
        return {"user": parts[1], "token_name": parts[2], "token_value": parts[3]}


def _normal_url(url: str) -> str:
    """`https://host:port[/prefix]`, from a bare host or an address copied from a browser."""
    if "@" in url:
        raise ValueError("a Proxmox URL must not hold a user or password")
    url = url.strip()
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        host, port = parts.hostname, parts.port or 8006
    except ValueError as error:
        raise ValueError(f"{url!r} is not a URL: {error}") from None
    if parts.scheme != "https" or not host:
        raise ValueError(f"{url!r} is not a Proxmox URL, which looks like https://pve1:8006")
    prefix = parts.path.rstrip("/").removesuffix("/api2/json")
    return f"https://{f'[{host}]' if ':' in host else host}:{port}{prefix}"
