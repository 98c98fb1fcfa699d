"""Run a two-turn tool task through the clients that agents are written with, each of them unchanged.

    pip install openai anthropic langchain langchain-openai langchain-anthropic litellm \\
        'pydantic-ai-slim[openai,anthropic]' openai-agents
    npm install --prefix /tmp/node ai zod @ai-sdk/openai @ai-sdk/anthropic @ai-sdk/openai-compatible
    lockstep serve HuggingFaceTB/SmolLM2-1.7B-Instruct -q q8_0 --temp 0 --responses-store memory:// &
    python tools/agent_clients.py --node-prefix /tmp/node

A client passes if the model calls the tool about Paris by itself, and its last answer has the tool's temperature
and no tags. The exit code is 1 if any fails.
"""

import argparse
import json
import os
import subprocess
import sys
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

QUESTION = "What is the weather in Paris?"
DESCRIPTION = "Get the current weather in a city."
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TEMPERATURE = "17"
RESULT = f"It is {TEMPERATURE} degrees and sunny."
MAX_TOKENS = 200
MAX_TURNS = 4


@dataclass
class Task:
    url: str
    key: str
    model: str
    node_prefix: Path
    cities: list[str] = field(default_factory=list)

    def tool(self) -> Callable[..., str]:
        def get_weather(city: str) -> str:
            """Get the current weather in a city."""
            self.cities.append(city)
            return RESULT

        return get_weather


def chat_loop(task: Task, create: Callable[..., Any]) -> str:
    tool = {"type": "function", "function": {"name": "get_weather", "description": DESCRIPTION, "parameters": SCHEMA}}
    messages: list[Any] = [{"role": "user", "content": QUESTION}]
    for _ in range(MAX_TURNS):
        message = create(messages=messages, tools=[tool], max_tokens=MAX_TOKENS).choices[0].message
        if not message.tool_calls:
            return str(message.content)
        messages.append(message)
        for call in message.tool_calls:
            result = task.tool()(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return "(it never stopped calling)"


def openai_chat(task: Task) -> str:
    import openai

    client = openai.OpenAI(base_url=f"{task.url}/v1", api_key=task.key)
    return chat_loop(task, partial(client.chat.completions.create, model=task.model))


def openai_responses(task: Task) -> str:
    import openai

    client = openai.OpenAI(base_url=f"{task.url}/v1", api_key=task.key)
    tool = {"type": "function", "name": "get_weather", "description": DESCRIPTION, "parameters": SCHEMA}
    create = partial(client.responses.create, model=task.model, tools=[tool], max_output_tokens=MAX_TOKENS)
    first = create(input=QUESTION)
    results = [
        {"type": "function_call_output", "call_id": item.call_id, "output": task.tool()(**json.loads(item.arguments))}
        for item in first.output
        if item.type == "function_call"
    ]
    return str((create(previous_response_id=first.id, input=results) if results else first).output_text)


def anthropic_messages(task: Task) -> str:
    import anthropic

    runner = anthropic.Anthropic(base_url=task.url, api_key=task.key).beta.messages.tool_runner(
        model=task.model,
        max_tokens=MAX_TOKENS,
        max_iterations=MAX_TURNS,
        tools=[anthropic.beta_tool(task.tool())],
        messages=[{"role": "user", "content": QUESTION}],
        stream=True,
    )
    return "".join(block.text for block in runner.until_done().content if block.type == "text")


def langchain(task: Task, protocol: str) -> str:
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    options = {"model": task.model, "api_key": task.key, "max_tokens": MAX_TOKENS}
    if protocol == "messages":
        model = ChatAnthropic(base_url=task.url, **options)
    else:
        model = ChatOpenAI(base_url=f"{task.url}/v1", use_responses_api=protocol == "responses", **options)
    state = create_agent(model, [task.tool()]).invoke({"messages": QUESTION}, {"recursion_limit": 2 * MAX_TURNS})
    return str(state["messages"][-1].text)


def lite_llm(task: Task, provider: str) -> str:
    import litellm

    litellm.suppress_debug_info = True
    base = task.url if provider == "anthropic" else f"{task.url}/v1"
    create = partial(litellm.completion, model=f"{provider}/{task.model}", api_base=base, api_key=task.key)
    try:
        create(messages=[{"role": "user", "content": "word " * 1_000_000}])
    except litellm.ContextWindowExceededError:
        return chat_loop(task, create)
    return "(a prompt past the context raised nothing)"


def pydantic_ai(task: Task, protocol: str) -> str:
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if protocol == "messages":
        model = AnthropicModel(task.model, provider=AnthropicProvider(base_url=task.url, api_key=task.key))
    else:
        kind = OpenAIResponsesModel if protocol == "responses" else OpenAIChatModel
        model = kind(task.model, provider=OpenAIProvider(base_url=f"{task.url}/v1", api_key=task.key))
    return str(Agent(model, tools=[task.tool()], model_settings={"max_tokens": MAX_TOKENS}).run_sync(QUESTION).output)


def openai_agents(task: Task, protocol: str) -> str:
    import agents
    import openai

    agents.set_tracing_disabled(True)
    kind = agents.OpenAIResponsesModel if protocol == "responses" else agents.OpenAIChatCompletionsModel
    agent = agents.Agent(
        name="Assistant",
        model=kind(task.model, openai.AsyncOpenAI(base_url=f"{task.url}/v1", api_key=task.key)),
        tools=[agents.function_tool(task.tool())],
        model_settings=agents.ModelSettings(max_tokens=MAX_TOKENS),
    )
    return str(agents.Runner.run_sync(agent, QUESTION, max_turns=MAX_TURNS).final_output)


def vercel(task: Task, protocol: str) -> str:
    settings = {"url": task.url, "key": task.key, "model": task.model, "protocol": protocol, "question": QUESTION}
    settings |= {"description": DESCRIPTION, "result": RESULT}
    # Node looks for the packages of a script that it reads from its input in the current folder.
    run = subprocess.run(
        ["node", "--input-type=module"],
        input=Path(__file__).with_suffix(".mjs").read_text(),
        env=os.environ | {"TASK": json.dumps(settings)},
        cwd=task.node_prefix,
        capture_output=True,
        text=True,
    )
    if run.returncode != 0:
        raise RuntimeError(run.stderr.strip())
    outcome = json.loads(run.stdout.splitlines()[-1])
    task.cities += outcome["cities"]
    return str(outcome["text"])


def each(name: str, run: Callable[[Task, str], str], *variants: str) -> dict[str, Callable[[Task], str]]:
    def one(variant: str) -> Callable[[Task], str]:
        return lambda task: run(task, variant)

    return {f"{name}/{variant}": one(variant) for variant in variants}


CLIENTS: dict[str, Callable[[Task], str]] = {
    "openai/chat": openai_chat,
    "openai/responses": openai_responses,
    "anthropic/messages": anthropic_messages,
    **each("langchain", langchain, "chat", "responses", "messages"),
    **each("litellm", lite_llm, "openai", "hosted_vllm", "anthropic"),
    **each("pydantic-ai", pydantic_ai, "chat", "responses", "messages"),
    **each("openai-agents", openai_agents, "chat", "responses"),
    **each("vercel", vercel, "chat", "responses", "messages"),
}


def served_model(url: str, key: str) -> str:
    request = urllib.request.Request(f"{url}/v1/models", headers={"Authorization": f"Bearer {key}"})
    with urllib.request.urlopen(request, timeout=10) as reply:
        return str(json.load(reply)["data"][0]["id"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--api-key", default="none")
    parser.add_argument("--node-prefix", type=Path, default=Path(), help="the folder that has node_modules")
    parser.add_argument("clients", nargs="*", help=f"beginnings of names (default: all of {', '.join(CLIENTS)})")
    args = parser.parse_args()
    names = [name for name in CLIENTS if name.startswith(tuple(args.clients or [""]))]
    if not names:
        parser.error(f"no client's name begins with {' or '.join(args.clients)}")
    # Otherwise LiteLLM downloads these lists.
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True")
    model = served_model(args.url, args.api_key)
    passed = 0
    for name in names:
        task = Task(args.url, args.api_key, model, args.node_prefix)
        try:
            answer = CLIENTS[name](task)
            is_good = any("Paris" in city for city in task.cities) and TEMPERATURE in answer and "<" not in answer
        except Exception as error:  # Each client has its own errors.
            answer, is_good = f"{type(error).__name__}: {error}", False
        passed += is_good
        print(f"{'ok  ' if is_good else 'FAIL'} {name:24} called for {task.cities}, then {answer[:400]!r}", flush=True)
    print(f"{passed} of {len(names)} finished the task")
    return int(passed < len(names))


if __name__ == "__main__":
    sys.exit(main())
