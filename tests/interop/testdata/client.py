"""Reads lines of "URL UPLOAD", and prints what http.client makes of each response."""

import functools
import http.client
import json
import sys
import urllib.parse


@functools.cache
def pooled(host: str) -> http.client.HTTPConnection:
    return http.client.HTTPConnection(host, timeout=20)


def call(url: str, upload: int) -> dict[str, int | str]:
    target = urllib.parse.urlsplit(url)
    connection = pooled(target.netloc)
    connection.request("POST" if upload else "GET", target.path, bytes(upload) or None)
    response = connection.getresponse()
    return {
        "status": response.status,
        "retry_after": response.getheader("Retry-After", ""),
        "refused": response.getheader("Meshd-Refused", ""),
        "body": response.read().decode(),
    }


def main() -> None:
    for line in sys.stdin:
        url, upload = line.split()
        print(json.dumps(call(url, int(upload))), flush=True)


if __name__ == "__main__":
    main()
