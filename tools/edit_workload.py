#!/usr/bin/env python3
"""Prints requests for code edits as a workload for `lockstep bench`. They rename functions of Python's own library."""

import ast
import json
import random
import sysconfig
from collections.abc import Iterator
from pathlib import Path

CHARACTERS = range(350, 650)
REQUESTS = 400
INSTRUCTION = (
    "Rename this function to `{}_v2`, and write all of it out again with no other change.\n\n```python\n{}\n```"
)


def edits(module: Path) -> Iterator[str]:
    source = module.read_text(encoding="utf-8")
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef):
            code = ast.get_source_segment(source, node) or ""
            if len(code) in CHARACTERS:
                yield INSTRUCTION.format(node.name, code)


def main() -> None:
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    prompts = [prompt for module in modules for prompt in edits(module)]
    random.Random(0).shuffle(prompts)
    for prompt in prompts[:REQUESTS]:
        print(json.dumps({"messages": [{"role": "user", "content": prompt}]}))


if __name__ == "__main__":
    main()
