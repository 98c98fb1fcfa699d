"""Record the schemas that pydantic, zod and MCP servers write, and check a server's answers to them.

    pip install 'pydantic[email]' jsonschema mcp-server-git mcp-server-time
    npm install --prefix DIR zod zod-to-json-schema @modelcontextprotocol/server-{filesystem,memory,sequential-thinking}
    python tools/schema_corpus.py --npm DIR record
    python tools/schema_corpus.py --npm DIR check lockstep serve HuggingFaceTB/SmolLM2-135M-Instruct -q q8_0

The tests of coordinator/internal/grammar read the recording. A check fails if a finished answer is not valid under its
schema. It also counts the answers that the generator's own parser takes, which checks more than its schema says.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jsonschema
import pydantic
import pydantic_types
import servers

Json = dict[str, Any]

TOOLS = Path(__file__).resolve().parent
CORPUS = TOOLS.parent / "coordinator/internal/grammar/testdata/generated.jsonl"


def from_pydantic() -> Iterator[Json]:
    for name, model in pydantic_types.MODELS.items():
        example = {"value": pydantic_types.TYPES[name][1]}
        model.model_validate_json(json.dumps(example))
        yield {"name": f"pydantic: {name}", "schema": model.model_json_schema(), "example": example}


def run_zod(npm: Path, *arguments: str, given: str = "") -> list[Any]:
    command = ["node", str(TOOLS / "zod_types.mjs"), *arguments]
    done = subprocess.run(command, cwd=npm, input=given, stdout=subprocess.PIPE, text=True, check=True)
    return list(json.loads(done.stdout))


def list_tools(command: list[str]) -> list[Json]:
    """Ask an MCP server, over its standard input and output."""
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "corpus", "version": "1"}}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdin and server.stdout
        messages: list[Json] = [
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/list"},
        ]
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            while "id" in message and (answer := json.loads(server.stdout.readline())).get("id") != message["id"]:
                pass
        server.terminate()
    return list(answer["result"]["tools"])


def without_prose(value: object) -> object:
    """Descriptions are their authors' text, and say nothing about what is valid."""
    if isinstance(value, dict):
        return {k: "" if k == "description" and isinstance(v, str) else without_prose(v) for k, v in value.items()}
    return [without_prose(item) for item in value] if isinstance(value, list) else value


def from_mcp(npm: Path) -> Iterator[Json]:
    in_npm = str(npm / "node_modules/.bin/mcp-server-")
    with tempfile.TemporaryDirectory() as empty:
        for server, command in {
            "filesystem": [in_npm + "filesystem", empty],
            "memory": [in_npm + "memory"],
            "thinking": [in_npm + "sequential-thinking"],
            "git": [sys.executable, "-m", "mcp_server_git"],
            "time": [sys.executable, "-m", "mcp_server_time"],
        }.items():
            for tool in list_tools(command):
                yield {"name": f"MCP {server}: {tool['name']}", "schema": without_prose(tool["inputSchema"])}


def record(npm: Path) -> None:
    cases = [*from_pydantic(), *run_zod(npm), *from_mcp(npm)]
    CORPUS.parent.mkdir(exist_ok=True)
    CORPUS.write_text("".join(json.dumps(case, ensure_ascii=False) + "\n" for case in cases), encoding="utf-8")
    print(f"{len(cases)} schemas")


def ask(port: int, case: Json) -> list[str] | None:
    """Return the answers that ended, or None if the schema is refused."""
    body = {
        "messages": [{"role": "user", "content": "Make up a very short JSON value."}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": case["schema"]}},
        "max_tokens": 48,
        "seed": 1,
    }
    url = f"http://{servers.HOST}:{port}/v1/chat/completions"
    try:
        with urllib.request.urlopen(url, json.dumps(body).encode()) as reply:
            return [c["message"]["content"] for c in json.load(reply)["choices"] if c["finish_reason"] == "stop"]
    except urllib.error.HTTPError as error:
        print(f"{case['name']}: {json.load(error)['error']['message']}")
        return None


def is_valid(case: Json, answer: str) -> bool:
    # The validator knows neither OpenAPI's dialect nor JavaScript's classes of characters, so zod judges those.
    if "OpenAPI" in case["name"] or "\\\\p{" in json.dumps(case["schema"]):
        return True
    validator = jsonschema.validators.validator_for(case["schema"])
    return bool(validator(case["schema"], format_checker=validator.FORMAT_CHECKER).is_valid(json.loads(answer)))


def pydantic_takes(name: str, answer: str) -> bool:
    try:
        pydantic_types.MODELS[name.removeprefix("pydantic: ")].model_validate_json(answer)
    except pydantic.ValidationError:
        return False
    return True


def check(npm: Path, command: list[str]) -> int:
    cases = [json.loads(line) for line in CORPUS.read_text("utf-8").splitlines()]
    with servers.running("the server", command) as server, ThreadPoolExecutor(32) as pool:
        replies = list(pool.map(lambda case: ask(server.port, case), cases))
    answers = [(case, answer) for case, reply in zip(cases, replies, strict=True) for answer in reply or []]
    invalid = [(case["name"], answer) for case, answer in answers if not is_valid(case, answer)]
    of_zod = [(case["name"], json.loads(answer)) for case, answer in answers if case["name"].startswith("zod")]
    verdicts = list(zip(of_zod, run_zod(npm, "check", given=json.dumps(of_zod)), strict=True))
    verdicts += [((c["name"], a), pydantic_takes(c["name"], a)) for c, a in answers if c["name"].startswith("pydantic")]
    for answer in invalid:
        print("not valid:", *answer)
    for parsed, _ in filter(lambda verdict: not verdict[1], verdicts):
        print("refused by its generator:", *parsed)
    print(f"{len(cases) - replies.count(None)} of {len(cases)} schemas are served")
    print(f"{len(answers) - len(invalid)} of {len(answers)} finished answers are valid")
    print(f"pydantic and zod take {sum(ok for _, ok in verdicts)} of their {len(verdicts)}")
    return 1 if invalid else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--npm", type=Path, required=True, help="the folder in which npm has installed the packages")
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("command", nargs=argparse.REMAINDER, help="what starts the server to check")
    args = parser.parse_args()
    if args.action == "check":
        sys.exit(check(args.npm.resolve(), args.command))
    record(args.npm.resolve())


if __name__ == "__main__":
    main()
