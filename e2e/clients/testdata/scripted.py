"""Conversations that make greedy SmolLM2-135M-Instruct say a given text."""

from typing import Any

CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'
THOUGHT = "<think>\nThe sky is blue.\n</think>\nIt is sunny."


def scripted(text: str) -> list[Any]:
    """Return four turns in which the assistant says the text, and the question again."""
    question = {"role": "user", "content": "go"}
    return [question, {"role": "assistant", "content": text}] * 4 + [question]
