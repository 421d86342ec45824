"""The HTTP part of `live.py`: closed-loop clients against `pygmbr.serve` while its model changes.

The clients write prepared bytes to raw sockets, since they share the CPUs with the server.
"""

import asyncio
import json
import os
import re
import secrets
import subprocess
import sys
import time
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, pairwise
from pathlib import Path

import numpy as np
import psutil

CLIENT_COUNT, REPLACEMENT_COUNT = 16, 10
TIMEOUT_SECONDS = 30
HEADER_PATTERN = re.compile(rb"(content-length|x-model-version): (\w+)")


@contextmanager
def start_server(model_dir: Path, token: str) -> Iterator[tuple[psutil.Process, int]]:
    """Yield the server's process and its port on loopback."""
    command = [sys.executable, "-m", "pygmbr.serve", f"model_dir={model_dir}", "port=0"]
    log_path, environment = model_dir.with_name("server.log"), os.environ | {"PYGMBR_TOKEN": token}
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, env=environment, stderr=log) as server,
    ):
        try:
            while not (match := re.search(r"Serving on \S+:(\d+)\n", log_path.read_text())):
                if server.poll() is not None:
                    sys.exit(log_path.read_text())
                time.sleep(0.2)
            yield psutil.Process(server.pid), int(match[1])
        finally:
            server.terminate()


def encode_request(body: dict, token: str) -> bytes:
    text = json.dumps(body)
    return (
        f"POST /v1/recommendations HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(text)}\r\n\r\n{text}"
    ).encode()


class LoadGenerator:
    """The clients, and what they observed.

    Attributes:
        outcomes: the number of responses by status, and of failed connections by exception.
        versions: each model version that a response had, omitting consecutive repeats.
    """

    def __init__(self, port: int, requests: list[bytes]) -> None:
        self.port, self.requests = port, cycle(requests)
        self.latencies, self.outcomes, self.versions = array("d"), Counter(), []

    async def run_client(self, end_time: float) -> None:
        while time.perf_counter() < end_time:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            try:
                while time.perf_counter() < end_time:
                    await asyncio.wait_for(self.send_request(reader, writer), TIMEOUT_SECONDS)
            except (OSError, EOFError) as error:
                self.outcomes[type(error).__name__] += 1
            finally:
                writer.close()

    async def send_request(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        start_time = time.perf_counter()
        writer.write(next(self.requests))
        head = await reader.readuntil(b"\r\n\r\n")
        headers = dict(HEADER_PATTERN.findall(head))
        await reader.readexactly(int(headers[b"content-length"]))
        self.latencies.append(time.perf_counter() - start_time)
        self.outcomes[head[9:12].decode()] += 1
        if (version := headers.get(b"x-model-version")) and [version] != self.versions[-1:]:
            self.versions.append(version)


def point_link(link: Path, target: Path) -> None:
    temporary_link = link.with_name("next")
    temporary_link.symlink_to(target.absolute())
    temporary_link.replace(link)


async def generate_load(
    load: LoadGenerator, server: psutil.Process, link: Path, models: list[Path], seconds: float
) -> None:
    """Print one row per period. Every period but the first begins with a replacement."""
    times = time.perf_counter() + np.linspace(0, seconds, REPLACEMENT_COUNT + 2)
    print("| Until, s | Requests/s | p99, ms | Peak RSS, MiB | Final RSS, MiB |")
    print("|--:" * 5 + "|")
    async with asyncio.TaskGroup() as clients:
        for _ in range(CLIENT_COUNT):
            clients.create_task(load.run_client(times[-1]))
        for model, (start_time, end_time) in zip(cycle(models), pairwise(times), strict=False):
            point_link(link, model)
            start_index, sizes = len(load.latencies), [server.memory_info().rss]
            while (remaining_seconds := end_time - time.perf_counter()) > 0:
                await asyncio.sleep(min(0.25, remaining_seconds))
                sizes.append(server.memory_info().rss)
            latencies = load.latencies[start_index:]
            print(
                f"| {end_time - times[0]:.0f} | {len(latencies) / (end_time - start_time):.0f} "
                f"| {1e3 * np.percentile(latencies or [np.nan], 99):.1f} "
                f"| {max(sizes) >> 20} | {sizes[-1] >> 20} |",
                flush=True,
            )


def measure_server(models: list[Path], bodies: list[dict], seconds: float, directory: Path) -> None:
    """Serve the saved `models` in turn, through a symbolic link in `directory`."""
    link, token = directory / "served", secrets.token_urlsafe()
    point_link(link, models[0])
    with start_server(link, token) as (server, port):
        load = LoadGenerator(port, [encode_request(body, token) for body in bodies])
        server_start, client_start = sum(server.cpu_times()[:2]), time.process_time()
        asyncio.run(generate_load(load, server, link, models, seconds))
        server_seconds = sum(server.cpu_times()[:2]) - server_start
        client_seconds = time.process_time() - client_start
    request_count, success_count = load.outcomes.total(), load.outcomes.pop("200", 0)
    median, p99, maximum = 1e3 * np.percentile(load.latencies, [50, 99, 100])
    print(
        f"{CLIENT_COUNT} clients for {seconds:g} s: {success_count / seconds:.0f} requests/s; "
        f"median {median:.1f} ms, p99 {p99:.1f} ms, maximum {maximum:.0f} ms\n"
        f"Errors: {dict(load.outcomes) or 0} of {request_count:,} requests. "
        f"Replacements that the clients saw: {len(load.versions) - 1} of {REPLACEMENT_COUNT}\n"
        f"CPU per request: server {1e3 * server_seconds / request_count:.2f} ms, including its "
        f"reloads; clients {1e3 * client_seconds / request_count:.2f} ms"
    )
