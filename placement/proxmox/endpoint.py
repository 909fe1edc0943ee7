"""Where a cluster is and how to sign in to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from placement.config.cluster import TokenParts, split_token


@dataclass(frozen=True)
class Endpoint:
    """`urls` are like `https://pve1:8006`. Give `token`, or `user` and `password`.

    `realm` applies to a `user` that names none. A failed read goes round all the URLs again
    `retries` times, `retry_wait` seconds apart.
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

    @property
    def token_parts(self) -> TokenParts | None:
        return split_token(self.token) if self.token else None

    @property
    def user_id(self) -> str:
        """The user, with its realm. For a token, the user that owns it."""
        user = token.user if (token := self.token_parts) else self.user or ""
        return user if "@" in user else f"{user}@{self.realm}"
