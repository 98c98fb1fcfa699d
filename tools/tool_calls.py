"""Count how often a served model calls the right tool, over 40 questions that each need one of five.

    python tools/tool_calls.py lockstep serve MODEL.gguf
    python tools/tool_calls.py llama-server -m MODEL.gguf --jinja -np 4 -c 4096

It starts the server itself, on loopback. It also asks questions that need no tool, and checks that a call's result is
followed by a plain answer. Decoding is greedy.
"""

import argparse
import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import servers

Json = dict[str, Any]

# Each tool has a description, its parameters, a result, and the questions that need it.
TOOLS: dict[str, tuple[str, list[str], str, str]] = {
    "get_weather": (
        "Get the current weather in a city",
        ["city"],
        "17 degrees and cloudy",
        """What is the weather in Paris?|Is it raining in Tokyo right now?|How hot is it in Cairo today?
        |Do I need an umbrella in London?|Weather for Lima, please.|Tell me the temperature in Oslo.
        |I am flying to Rome. What is it like outside there?|Is it windy in Chicago?""",
    ),
    "get_stock_price": (
        "Get the latest price of a stock",
        ["symbol"],
        "212 dollars",
        """What is the price of AAPL?|How much is a share of Tesla now?|Look up MSFT for me.|Where is NVDA trading?
        |Give me a quote for Amazon's stock.|What does one IBM share cost?|Check the stock price of Netflix.
        |I own GOOG. What is it worth today?""",
    ),
    "search_web": (
        "Search the web",
        ["query"],
        "The top result is on example.org",
        """Search the web for Go tutorials.|Find recent news about solar power.|Look online for a lasagna recipe.
        |Who won yesterday's football match in Madrid?|Search for cheap flights to Berlin.
        |Find reviews of the newest Pixel phone.|Google the opening hours of the Louvre.
        |What are today's headlines?""",
    ),
    "send_message": (
        "Send a text message to a person",
        ["to", "text"],
        "Delivered",
        """Tell Anna that I am late.|Send Bob a message saying hello.|Text Mum that dinner is at six.
        |Message Li: see you soon.|Let Omar know the meeting moved.|Please send "thanks" to Eve.
        |Write to Sam that I agree.|Can you text Joe happy birthday?""",
    ),
    "set_timer": (
        "Start a timer",
        ["duration"],
        "Started",
        """Set a timer for 5 minutes.|Start a 30 second timer.|Wake me in an hour.|Time my eggs for 7 minutes.
        |I need a countdown of 10 minutes.|Remind me in 20 minutes.|Timer, two hours.
        |Can you start a 45 minute timer?""",
    ),
}
SMALL_TALK = ["Hello!", "What is 2 + 2?", "Name a fruit.", "What is the capital of France?"]


def definition(name: str) -> Json:
    description, parameters, _, _ = TOOLS[name]
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in parameters}, "required": parameters}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def ask(port: int, messages: list[Json], max_tokens: int) -> Json:
    body = {"messages": messages, "tools": list(map(definition, TOOLS)), "temperature": 0, "max_tokens": max_tokens}
    url = f"http://{servers.HOST}:{port}/v1/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as reply:
        message: Json = json.load(reply)["choices"][0]["message"]
    return message


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def calls(message: Json, name: str) -> bool:
    """Report whether a message's first call is to a tool, with all of its arguments."""
    function = (message.get("tool_calls") or [{}])[0].get("function", {})
    try:
        return function.get("name") == name and set(json.loads(function["arguments"])) >= set(TOOLS[name][1])
    except json.JSONDecodeError:
        return False


def is_plain(message: Json) -> bool:
    return not message.get("tool_calls") and bool(message.get("content")) and "<tool" not in message["content"]


def after_result(question: str, message: Json, name: str) -> list[Json]:
    call = message["tool_calls"][0]
    result = {"role": "tool", "tool_call_id": call["id"], "content": TOOLS[name][2]}
    return [user(question), {"role": "assistant", "content": "", "tool_calls": [call]}, result]


def measure(port: int, pool: ThreadPoolExecutor, max_tokens: int, verbose: bool) -> None:
    questions = [(name, text.strip()) for name, tool in TOOLS.items() for text in tool[3].split("|")]
    # This puts the tools in the server's cache before the requests that share them.
    ask(port, [user("Hi")], 1)
    replies = list(pool.map(lambda question: ask(port, [user(question[1])], max_tokens), questions))
    right = [(name, text, m) for (name, text), m in zip(questions, replies, strict=True) if calls(m, name)]
    print(f"{sum(bool(m.get('tool_calls')) for m in replies)} of {len(questions)} questions got a call", flush=True)
    print(f"{len(right)} called the right tool with its arguments", flush=True)
    rounds = {name: after_result(text, message, name) for name, text, message in right}
    answers = list(pool.map(lambda messages: ask(port, messages, 16), rounds.values()))
    print(f"{sum(map(is_plain, answers))} of {len(answers)} results were followed by a plain answer")
    chats = list(pool.map(lambda text: ask(port, [user(text)], 16), SMALL_TALK))
    print(f"{sum(map(is_plain, chats))} of {len(chats)} questions that need no tool got a plain answer")
    for message in replies + answers + chats if verbose else []:
        print(repr(message.get("content")), [call["function"] for call in message.get("tool_calls") or []])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--max-tokens", type=int, default=48, help="the longest reply to one of the 40 questions")
    parser.add_argument("--verbose", action="store_true", help="print every reply")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="what starts the server")
    args = parser.parse_args()
    with servers.running(args.command[0], args.command) as server, ThreadPoolExecutor(40) as pool:
        measure(server.port, pool, args.max_tokens, args.verbose)


if __name__ == "__main__":
    main()
