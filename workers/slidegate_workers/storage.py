"""Where the slides of the storage trial are. The harness's protocol/storage.rs explains the fields."""

import json
import os
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Location:
    storage: str
    latency_ms: int
    addresses: list[str]
    port: int | None

    @property
    def endpoint(self) -> str:
        return f"http://{HOST}:{self.port}"

    def evict(self) -> None:
        """Takes a mount's slides out of the page cache, so that no round gains from an earlier one."""
        for path in self.addresses if self.storage == "mounted" else ():
            with open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def served(self, since: dict[str, int] | None = None) -> dict[str, int] | None:
        """The bytes and reads that the mirror has served, or None for local slides."""
        if self.port is None:
            return None
        with closing(HTTPConnection(HOST, self.port)) as connection:
            connection.request("GET", "/served")
            totals: dict[str, int] = json.load(connection.getresponse())
        return {name: total - (since[name] if since else 0) for name, total in totals.items()}

    def set_environment(self) -> None:
        """Points this process at the mirror. The user's credentials, proxies and disk cache take no part."""
        wanted = {}
        if self.storage == "s3":
            # The mirror checks no signature, but the reader is to pay for making one.
            wanted = {
                "AWS_ENDPOINT_URL": self.endpoint,
                "AWS_REGION": "us-east-1",
                "AWS_ACCESS_KEY_ID": "mirror",
                "AWS_SECRET_ACCESS_KEY": "mirror",
            }
        for name in os.environ.keys() - wanted.keys():
            is_of_cloud = bool(wanted) and name.startswith("AWS_")
            if is_of_cloud or name == "SLIDEGATE_DISK_CACHE" or name.lower().endswith("_proxy"):
                del os.environ[name]
        os.environ.update(wanted.items() - os.environ.items())
