"""Record what transformers' apply_chat_template renders, for the tests of internal/text/chat.

    python tools/chat_reference.py internal/text/chat/testdata/reference.json

It uses SmolLM2's template from the hub and those in internal/text/chat/testdata. To compare a folder of others:

    python tools/chat_reference.py --templates DIR big.json
    go test ./internal/text/chat -run Transformers -reference "$PWD/big.json"
"""

import argparse
import copy
import json
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, PreTrainedTokenizerBase

Json = dict[str, Any]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TESTDATA = Path(__file__).parent.parent / "internal/text/chat/testdata"

WEATHER = {
    "name": "weather",
    "description": "x<y & é, \"quoted\", 'single'",
    "parameters": {
        "type": "object",
        "properties": {
            "z": {"type": "string", "description": "a city\nor a town", "enum": ["Zürich", "東京"]},
            "a": {"type": "number", "description": "days", "minimum": 0.5, "maximum": 1e21, "default": None},
            "list": {"type": "array", "description": "hours", "items": {"type": "integer"}},
        },
        "required": ["z"],
    },
}
CLOCK = {"name": "clock", "description": "The time", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": function} for function in (WEATHER, CLOCK)]


def say(role: str, content: str, **more: object) -> Json:
    return {"role": role, "content": content, **more}


def call(number: int, name: str, arguments: Json) -> Json:
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def conversations() -> dict[str, Json]:
    question = say("user", "Weather in 東京? <b>&</b> {{ 1 }} \\n")
    calls = [call(1, "weather", {"z": "東京", "a": 1.0, "list": [1, -2, True, None]}), call(2, "clock", {})]
    results = [say("tool", '{"c": 21}', tool_call_id="call00001"), say("tool", "noon", tool_call_id="call00002")]
    turns = [say("system", " Be brief.\n"), say("user", " hi\r\n"), say("assistant", "\tHello 👋 "), question]
    thought = [say("user", "1+1?"), say("assistant", "<think>\nadd\n</think>\n\n2"), say("user", "2+2?")]
    prompted: dict[str, Json] = {
        "one turn": {"messages": [question]},
        "several turns": {"messages": turns},
        "empty text": {"messages": [say("system", ""), say("user", "")]},
        "roles out of turn": {"messages": [question, question]},
        "tools": {"messages": [question], "tools": TOOLS},
        "one call": {"messages": [*turns, say("assistant", "", tool_calls=calls[:1]), results[0]], "tools": TOOLS},
        "two calls": {"messages": [question, say("assistant", "Wait.", tool_calls=calls), *results], "tools": TOOLS},
        "earlier thinking": {"messages": thought},
        "variables": {"messages": [question], "kwargs": {"enable_thinking": False, "date_string": "1 May 2030"}},
    }
    return {name: case | {"add_generation_prompt": True} for name, case in prompted.items()} | {
        "no generation prompt": {"messages": turns[:3]},
        "continued": {"messages": [question, say("assistant", "It is ")], "continue_final_message": True},
    }


def render(tokenizer: PreTrainedTokenizerBase, template: str | None, case: Json) -> str | None:
    """Return None where transformers raises an error."""
    options = copy.deepcopy(case)
    messages, variables = options.pop("messages"), options.pop("kwargs", {})
    try:
        return str(
            tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False, **options, **variables)
        )
    except Exception:
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--templates", type=Path, help="a folder of .jinja files")
    args = parser.parse_args()
    tokenizer, cases = AutoTokenizer.from_pretrained(MODEL), conversations()
    own = {name: render(tokenizer, None, case) for name, case in cases.items()}
    ids = tokenizer.apply_chat_template(cases["several turns"]["messages"], add_generation_prompt=True)["input_ids"]
    templates = {}
    for path in sorted((args.templates or TESTDATA).glob("*.jinja")):
        key = str(path.resolve()) if args.templates else f"testdata/{path.name}"
        templates[key] = {name: render(tokenizer, path.read_text("utf-8"), case) for name, case in cases.items()}
    lines = (TESTDATA / "expressions.txt").read_text("utf-8").splitlines()
    snippets = {line: render(tokenizer, line.replace("⏎", "\n"), cases["one call"]) for line in lines}
    reference = {"cases": cases, "model": own, "model_ids": ids, "templates": templates, "snippets": snippets}
    args.output.write_text(json.dumps(reference, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
