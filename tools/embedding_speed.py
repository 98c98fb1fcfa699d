"""Time /v1/embeddings of Lockstep and of llama-server, taking turns in one run.

    python tools/embedding_speed.py --lockstep ./lockstep --llama-server LLAMA_CPP/build/bin/llama-server \\
        --model sentence-transformers/all-MiniLM-L6-v2 --gguf minilm-f32.gguf --gguf minilm-f16.gguf

llama-server runs each GGUF file with each of its settings, and the ratio is to the fastest of those for each workload.
"""

import argparse
import concurrent.futures
import contextlib
import http.client
import json
import os
import random
import re
import shlex
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from servers import HOST, Failure, Server, cpu_name, running

LLAMA_SETTINGS = ["-np 4 -c 2048 -b 512 -ub 512", "-np 32 -c 16384 -b 512 -ub 512", "-np 1 -c 512 -b 512 -ub 512"]


@dataclass
class Workload:
    name: str
    words: tuple[int, int]
    batch: int
    requests: int
    clients: int = 1


WORKLOADS = [
    Workload("queries, one at a time", (6, 14), batch=1, requests=60),
    Workload("sentences, 64 to a request", (12, 36), batch=64, requests=2),
    Workload("passages, 16 to a request", (110, 170), batch=16, requests=1),
    Workload("sentences, 16 clients", (12, 36), batch=1, requests=96, clients=16),
]


def bodies(workload: Workload, words: list[str], rng: random.Random) -> list[bytes]:
    def text() -> str:
        start = rng.randrange(len(words) - workload.words[1])
        return " ".join(words[start : start + rng.randint(*workload.words)])

    # base64 is what OpenAI's clients ask for.
    return [
        json.dumps({"input": [text() for _ in range(workload.batch)], "encoding_format": "base64"}).encode()
        for _ in range(workload.requests)
    ]


def send_all(server: Server, requests: list[bytes]) -> int:
    tokens = 0
    with contextlib.closing(http.client.HTTPConnection(HOST, server.port)) as connection:
        for body in requests:
            connection.request("POST", "/v1/embeddings", body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            text = reply.read()
            if reply.status != 200:
                raise Failure(f"{server.name} answers {reply.status}: {text[:300]!r}")
            tokens += json.loads(text)["usage"]["prompt_tokens"]
    return tokens


def tokens_per_second(server: Server, requests: list[bytes], clients: int) -> float:
    # The last server's threads may still be spinning.
    time.sleep(0.03)
    with concurrent.futures.ThreadPoolExecutor(clients) as pool:
        started = time.perf_counter()
        tokens = sum(pool.map(lambda client: send_all(server, requests[client::clients]), range(clients)))
        return tokens / (time.perf_counter() - started)


def compare(servers: list[Server], rounds: int) -> None:
    words = re.findall(r"[A-Za-z]+[,.]?", (Path(__file__).parent.parent / "docs" / "architecture.md").read_text())
    rng = random.Random(0)
    for workload in WORKLOADS:
        rates: dict[str, list[float]] = {server.name: [] for server in servers}
        for _ in range(1 + rounds):
            requests = bodies(workload, words, rng)
            for server in rng.sample(servers, len(servers)):
                rates[server.name].append(tokens_per_second(server, requests, workload.clients))
        ours, *theirs = medians = [statistics.median(rates[server.name][1:]) for server in servers]
        print(f"{workload.name}: {ours / max(theirs):.2f} times the fastest")
        for server, median in zip(servers, medians, strict=True):
            print(f"  {median:8.0f} tokens/s  {server.name}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lockstep", required=True)
    parser.add_argument("--llama-server", required=True)
    parser.add_argument("--model", required=True, help="what Lockstep serves, with any flags")
    parser.add_argument("--gguf", action="append", required=True, help="what llama-server serves; may be repeated")
    parser.add_argument("--llama-flags", action="append", help="one of its settings; may be repeated")
    parser.add_argument("--rounds", type=int, default=5, help="after one that warms up")
    args = parser.parse_args()
    threads = ["--threads", str(len(os.sched_getaffinity(0)))]
    commands = {f"Lockstep {args.model}": [args.lockstep, "serve", *shlex.split(args.model), *threads]}
    for file in args.gguf:
        for flags in args.llama_flags or LLAMA_SETTINGS:
            command = [args.llama_server, "-m", file, "--embeddings", "--log-disable", *threads, *flags.split()]
            commands[f"llama-server {Path(file).name} {flags}"] = command
    print(cpu_name())
    with contextlib.ExitStack() as stack:
        compare([stack.enter_context(running(name, command)) for name, command in commands.items()], args.rounds)


if __name__ == "__main__":
    main()
