#!/usr/bin/env python3
"""Measures Lockstep beside other servers or itself on this machine, and prints Markdown tables. Linux only.

Servers run on loopback with equal threads and KV capacity, and `lockstep bench` drives them in turn on prompts that
none has seen. Flags after `--` go to `lockstep serve`.
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from servers import HOST, Failure, Server, cpu_name, is_listening, peak_mib, rank_pids, running, tree_peak_mib

PAGE_TOKENS = 16
PREFILL_TOKENS, DECODE_TOKENS, LONG_TOKENS = 512, 64, 4000
CONTEXT = 1024
SLOT_TOKENS = 256  # llama-server rounds each slot's context up to this
NO_SPECULATION = '{"method":"none"}'
MEASURES = ["speed", "long", "serving", "footprint"]

LAYOUTS = {
    "tensor": "-tp 2",
    "ulysses": "--ulysses-sequence-parallel-size 2",
    "shift": "--ulysses-sequence-parallel-size 2 --enable-shift-parallel",
    "pipeline": "-pp 2",
}

Level = dict[str, Any]  # a level of `lockstep bench --json`
Starting = contextlib.AbstractContextManager[Server]


@dataclass
class Peer:
    """One way to run llama-server or a fork of it. Those with one name count as one, credited with their best."""

    name: str
    command: list[str]
    # With this --speculative-config and no command, the peer is Lockstep itself.
    config: str = ""


def print_row(row: Sequence[str]) -> None:
    print("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |", flush=True)


def print_head(head: Sequence[str]) -> None:
    print_row(head)
    print_row(["---", *["--:"] * (len(head) - 1)])


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def side_by_side(ours: float, theirs: float) -> list[str]:
    return [figure(ours), figure(theirs), f"{ours / theirs:.2f}×"]


def pooled_rate(level: Level) -> float:
    """Output tokens a second over all rounds, since two servers' median rounds could have different prompts."""
    rounds = level.get("rounds", [level])
    return float(sum(one["output_tokens"] for one in rounds) / sum(one["seconds"] for one in rounds))


class Comparison:
    def __init__(self, args: argparse.Namespace, serve_flags: Sequence[str]) -> None:
        self.args, self.serve_flags, self.model = args, serve_flags, args.model[0]

    def lockstep(
        self, name: str, context: int, slots: int = 1, flags: str = "", drafts: str = NO_SPECULATION, binary: str = ""
    ) -> Starting:
        sizes = f"--threads {self.args.threads} --max-model-len {context} --max-num-seqs {max(slots, 256)}"
        sizes += f" --num-gpu-blocks-override {context * slots // PAGE_TOKENS} {flags}"
        command = [binary or self.args.lockstep, "serve", self.model, *sizes.split(), "--speculative-config", drafts]
        return running(name, [*command, *self.serve_flags])

    def peer(self, peer: Peer, context: int, slots: int = 1) -> Starting:
        if peer.config:
            return self.lockstep(peer.name, context, slots, drafts=peer.config)
        program, *flags = peer.command
        threads = self.args.threads
        # Its prompt cache in RAM cannot help with unseen prompts, and would cost it time and memory.
        sizes = f"-t {threads} -tb {threads} -np {slots} -c {context * slots} --cache-ram 0 --threads-http {slots + 4}"
        return running(" ".join([peer.name, *flags]), [program, "-m", self.model, *sizes.split(), *flags])

    def starters(self, context: int, slots: int = 1) -> list[Callable[[], Starting]]:
        ours = partial(self.lockstep, "Lockstep", context, slots, drafts=self.args.config)
        return [ours, *(partial(self.peer, peer, context, slots) for peer in self.args.peer)]

    @contextlib.contextmanager
    def everyone(self, context: int, slots: int = 1) -> Iterator[list[Server]]:
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(start()) for start in self.starters(context, slots)]

    def load(self, servers: Sequence[Server], workload: Sequence[str], clients: int, requests: int) -> list[Level]:
        flags = f"--concurrency {clients} --requests {requests} --rounds {self.args.rounds} --warmup 1"
        flags += " --queue-timeout 20m --stall-timeout 5m --no-keep-alive --json -"
        urls = [f"--url={server.name.replace('=', ' ')}={HOST}:{server.port}" for server in servers]
        print(f"{shlex.join(workload)}, {clients} at once", file=sys.stderr)
        command = [self.args.lockstep, "bench", *urls, *flags.split(), *workload]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            lines = done.stderr.splitlines()
            raise Failure(" / ".join(line.strip() for line in lines if line.startswith("  !") or line == lines[-1]))
        levels = [server["levels"][0] for server in json.loads(done.stdout)["servers"]]
        for server, level in zip(servers, levels, strict=True):
            print(f"  {server.name}: {figure(level['output_tokens_per_s'])} output tokens/s", file=sys.stderr)
        return levels

    def bench(
        self, servers: Sequence[Server], tokens_in: int, tokens_out: int, clients: int = 1, flags: str = ""
    ) -> list[Level]:
        # Greedy, because the servers' default sampling differs. The seed is left random.
        workload = f"--input-len {tokens_in} --output-len {tokens_out} --temperature 0 {flags}"
        levels = self.load(servers, workload.split(), clients, clients)
        for server, level in zip(servers, levels, strict=True):
            counted = level["input_tokens"] / level["completed"], level["output_tokens"] / level["completed"]
            if counted != (tokens_in, tokens_out):
                raise Failure(f"{server.name} counted {counted} tokens in and out, not {(tokens_in, tokens_out)}")
        return levels

    def prefill(self, servers: Sequence[Server]) -> list[float]:
        return [1000 * PREFILL_TOKENS / level["ttft_ms"]["p50"] for level in self.bench(servers, PREFILL_TOKENS, 1)]

    def decode(self, servers: Sequence[Server], context: int = 0) -> list[float]:
        """The context is a shared prefix, so that only the warm-up computes it."""
        levels = self.bench(servers, context + 8, DECODE_TOKENS, flags=f"--prefix-len {context}")
        return [1000 / level["tpot_ms"]["p50"] for level in levels]

    def describe(self, conditions: str) -> None:
        extra = f" Extra flags: `{shlex.join(self.serve_flags)}`." if self.serve_flags else ""
        print(f"{cpu_name()}. {conditions}, medians of {self.args.rounds} rounds.{extra}\n")

    def peer_names(self) -> list[str]:
        return list(dict.fromkeys(peer.name for peer in self.args.peer))

    def peer_row(self, label: str, values: Sequence[float], best: Callable[[list[float]], float] = max) -> None:
        ours, *theirs = values
        row = [label, Path(self.model).name, figure(ours)]
        for name in self.peer_names():
            own = [value for peer, value in zip(self.args.peer, theirs, strict=True) if peer.name == name]
            row += side_by_side(ours, best(own))[1:]
        print_row(row)

    def measure_speed(self) -> None:
        with self.everyone(CONTEXT) as servers:
            self.peer_row(f"prefill of {PREFILL_TOKENS}, tokens/s", self.prefill(servers))
            self.peer_row("decode, tokens/s", self.decode(servers))

    def measure_long(self) -> None:
        with self.everyone(4096) as servers:
            self.peer_row(f"decode at {LONG_TOKENS:,}, tokens/s", self.decode(servers, LONG_TOKENS))

    def measure_serving(self) -> None:
        for clients in self.args.concurrency:
            # llama-server is fastest with exactly as many slots as clients, so every level has new servers.
            with self.everyone(SLOT_TOKENS, clients) as servers:
                levels = self.bench(servers, 32, 30, clients)
            self.peer_row(f"{clients} clients, output tokens/s", [level["output_tokens_per_s"] for level in levels])
            self.peer_row(f"{clients} clients, p99 TTFT, ms", [level["ttft_ms"]["p99"] for level in levels], min)

    def footprint(self, start: Callable[[], Starting]) -> tuple[float, float, float]:
        ready = []
        for last in (False, False, True):  # the first start also fills the page cache
            with start() as server:
                ready.append(server.ready_s)
                if last:
                    self.bench([server], PREFILL_TOKENS, 8, flags="--rounds 1 --warmup 0")
                    memory = tree_peak_mib(server)
        return statistics.median(ready), *memory

    def measure_footprint(self) -> None:
        ready, summed, once = zip(*map(self.footprint, self.starters(CONTEXT)), strict=True)
        self.peer_row("time to ready, s", ready, min)
        self.peer_row("peak memory, MiB", once, min)
        self.peer_row("with shared pages counted in each process", summed, min)

    def measure_workload(self, workload: str) -> None:
        with self.everyone(CONTEXT) as servers:
            levels = self.load(servers, shlex.split(workload), 1, self.args.requests)
        self.peer_row(f"`{workload}`, output tokens/s", [pooled_rate(level) for level in levels])

    def peers(self) -> None:
        self.describe(f"{self.args.threads} threads, speculation `{self.args.config}`")
        print_head(["", "model", "Lockstep", *(cell for name in self.peer_names() for cell in (name, "ratio"))])
        for model in self.args.model:
            self.model = model
            for measure in self.args.measure or ([] if self.args.workload else MEASURES):
                getattr(self, f"measure_{measure}")()
            for workload in self.args.workload:
                self.measure_workload(workload)

    def speculation(self) -> None:
        self.describe(f"`{self.args.config}` over none")
        print_head(["output tokens/s", *(f"{clients} at once" for clients in self.args.concurrency)])
        for workload in self.args.workload:
            row = [f"`{workload}`"]
            for clients in self.args.concurrency:
                # New servers, because a corpus of the same prompts would flatter speculation.
                size = self.args.context, clients
                with self.lockstep("on", *size, drafts=self.args.config) as on, self.lockstep("off", *size) as off:
                    levels = self.load([on, off], shlex.split(workload), clients, max(self.args.requests, clients))
                # Both give the same answers, so each round's ratio compares equal work.
                rates = [[one["output_tokens_per_s"] for one in level["rounds"]] for level in levels]
                row.append(f"{statistics.median(a / b for a, b in zip(*rates, strict=True)):.2f}×")
            print_row(row)

    def release_row(self, label: str, tokens_in: int, tokens_out: int, clients: int) -> None:
        size = CONTEXT, clients
        with self.lockstep("new", *size) as new, self.lockstep("old", *size, binary=self.args.released) as old:
            levels = self.bench([new, old], tokens_in, tokens_out, clients)
        # A prefill has one token of output, and its speed is that of its prompt.
        scale = tokens_in if tokens_out == 1 else 1
        rates = [[scale * one["output_tokens_per_s"] for one in level["rounds"]] for level in levels]
        ratios = [a / b for a, b in zip(*rates, strict=True)]
        medians = [figure(statistics.median(each)) for each in rates]
        print_row([label, *medians, f"{statistics.median(ratios):.3f}×", f"{min(ratios):.2f} to {max(ratios):.2f}"])

    def release(self) -> None:
        self.describe(f"{self.args.threads} threads, speculation off")
        print_head(["tokens/s", "this build", "released", "ratio", "ratios of the rounds"])
        self.release_row(f"prefill of {PREFILL_TOKENS}", PREFILL_TOKENS, 1, 1)
        for clients in self.args.concurrency:
            self.release_row(f"output, {clients} at once", 8, DECODE_TOKENS, clients)

    def layout_row(self, name: str, one: Server, two: Server, pids: Sequence[int]) -> None:
        """pids are those of the single rank and then of the two."""
        speeds = [*side_by_side(*self.prefill([two, one])), *side_by_side(*self.decode([two, one]))]
        alone, *ranks = (figure(peak_mib(pid)) for pid in pids)
        print_row([name, *speeds, " + ".join(ranks), alone])

    def rpc_row(self, peer: Peer) -> None:
        with contextlib.ExitStack() as stack:
            command = [self.args.rpc_server, "--threads", "1"]
            workers = [stack.enter_context(running("the RPC server", command, is_listening)) for _ in range(2)]
            addresses = ",".join(f"{HOST}:{worker.port}" for worker in workers)
            split = Peer(peer.name, [*peer.command, "--rpc", addresses, "-ngl", "999", "-ts", "1,1"])
            one, two = (stack.enter_context(self.peer(each, CONTEXT)) for each in (peer, split))
            self.layout_row(f"{one.name}, RPC", one, two, [s.pid for s in (one, *workers)])

    def layouts(self) -> None:
        threads = self.args.one_rank_threads
        self.describe(f"One thread for each of two ranks, and {threads} for the single rank")
        head = ["two ranks", f"prefill of {PREFILL_TOKENS}, tokens/s", "one rank", "ratio"]
        print_head([*head, "decode, tokens/s", "one rank", "ratio", "peak MiB by rank", "one rank"])
        # A large model does not fit in memory ten times, so each layout is interleaved with the single rank alone.
        with self.lockstep("one rank", CONTEXT, flags=f"--threads {threads}") as one:
            for layout in self.args.layout or LAYOUTS:
                for collectives in self.args.collectives or ("auto", "direct", "nats"):
                    name, flags = f"{layout}, {collectives}", f"{LAYOUTS[layout]} --collectives {collectives}"
                    with self.lockstep(name, CONTEXT, flags=flags) as two:
                        self.layout_row(name, one, two, rank_pids(one) + rank_pids(two))
        for peer in self.args.peer:
            self.rpc_row(peer)


def program(path: str) -> str:
    if shutil.which(path) is None:
        raise argparse.ArgumentTypeError(f"{path} is not a program that can be run")
    return path


def peer_command(text: str) -> Peer:
    name, _, command = text.partition("=")
    if not (words := shlex.split(command)):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=COMMAND, as in 'llama.cpp=bin/llama-server -fa on'")
    return Peer(name, [program(words[0]), *words[1:]])


def own_variant(text: str) -> Peer:
    name, _, config = text.partition("=")
    if not config:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=CONFIG, as in 'plain={NO_SPECULATION}'")
    return Peer(name, [], config)


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def positives(text: str) -> list[int]:
    return [positive(item) for item in text.split(",")]


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    peers = commands.add_parser("peers", help="speed, memory and time to ready beside llama-server and its forks")
    layouts = commands.add_parser("layouts", help="two ranks of one thread against one")
    speculation = commands.add_parser("speculation", help="Lockstep with speculation against Lockstep without")
    release = commands.add_parser("release", help="this build against a released one")
    for command in (peers, layouts, speculation, release):
        command.add_argument("--lockstep", type=program, required=True, help="our binary")
        command.add_argument("--model", nargs="+" if command is peers else 1, required=True, help="what all serve")
        command.add_argument("--rounds", type=positive, default=3)
    for command, config, clients in ((peers, NO_SPECULATION, "16,64"), (speculation, "{}", "1,4,16,64")):
        command.add_argument("--threads", type=positive, default=2)
        command.add_argument("--concurrency", type=positives, default=clients, help="default: %(default)s")
        command.add_argument("--config", default=config, help="our --speculative-config (default: %(default)s)")
        command.add_argument("--requests", type=positive, default=2, help="of a workload in a round (default: 2)")
        text = "flags of `lockstep bench`, as in --workload='--input-len 32'; may be repeated"
        command.add_argument("--workload", action="append", default=[], required=command is speculation, help=text)
    for command in (peers, layouts):
        text = "NAME=COMMAND; repeat a name with other flags, and it is credited with its best"
        command.add_argument("--peer", type=peer_command, action="append", default=[], help=text)
    text = "NAME=CONFIG: Lockstep with another --speculative-config, as one more peer"
    peers.add_argument("--variant", type=own_variant, action="append", dest="peer", help=text)
    peers.add_argument("--measure", nargs="+", choices=MEASURES, help="default: all, unless there is a --workload")
    speculation.add_argument("--context", type=positive, default=CONTEXT)
    released = os.environ.get("LOCKSTEP_RELEASED_BINARY")
    text = "its binary (default: $LOCKSTEP_RELEASED_BINARY)"
    release.add_argument("--released", type=program, default=released, required=not released, help=text)
    release.add_argument("--threads", type=positive, default=2)
    release.add_argument("--concurrency", type=positives, default="1,4,16,64", help="default: %(default)s")
    release.set_defaults(rounds=9)
    layouts.set_defaults(threads=1)
    layouts.add_argument("--rpc-server", type=program, help="runs each peer with two RPC workers")
    layouts.add_argument("--layout", nargs="+", choices=list(LAYOUTS), help="default: all")
    layouts.add_argument("--collectives", nargs="+", choices=["auto", "direct", "nats"], help="default: all")
    layouts.add_argument("--one-rank-threads", type=positive, default=1, help="2 gives both sides the same cores")
    args = parser.parse_args(arguments)
    if args.command == "layouts" and bool(args.rpc_server) != bool(args.peer):
        parser.error("--rpc-server and --peer go together; give both or neither")
    return args


def main() -> None:
    arguments = sys.argv[1:]
    split = arguments.index("--") if "--" in arguments else len(arguments)
    args = parse_arguments(arguments[:split])
    comparison = Comparison(args, arguments[split + 1 :])
    for stop in (signal.SIGTERM, signal.SIGHUP):  # so that the servers are stopped too
        signal.signal(stop, signal.default_int_handler)
    try:
        getattr(comparison, args.command)()
    except (Failure, OSError) as failure:
        sys.exit(f"compare.py: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
