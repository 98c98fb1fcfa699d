"""Anthropic's client against greedy SmolLM2, served at $ANTHROPIC_BASE_URL with a context of 1,024 tokens."""

import os
import unittest
from typing import Any, Literal

import anthropic
from pydantic import BaseModel
from scripted import CALL, THOUGHT, scripted

client = anthropic.Anthropic(
    base_url=os.environ["ANTHROPIC_BASE_URL"], api_key=os.environ["ANTHROPIC_API_KEY"], max_retries=0, timeout=120
)
SHORT: dict[str, Any] = {"model": "test", "max_tokens": 64}


class Place(BaseModel):  # type: ignore[misc]
    city: Literal["London", "Paris"]


WEATHER = {"name": "weather", "description": "Get the weather in a city.", "input_schema": Place.model_json_schema()}


def user(content: object) -> list[Any]:
    return [{"role": "user", "content": content}]


class Messages(unittest.TestCase):
    def both_ways(self, **options: object) -> anthropic.types.Message:
        """Return a whole reply, which the streamed one must equal but for its ids."""
        whole = client.messages.create(**SHORT, **options)
        with client.messages.stream(**SHORT, **options) as stream:
            streamed = stream.get_final_message()
        blocks = [[b.model_dump(exclude={"id"}, exclude_none=True) for b in m.content] for m in (whole, streamed)]
        self.assertEqual(blocks[0], blocks[1])
        self.assertEqual((whole.stop_reason, whole.stop_sequence), (streamed.stop_reason, streamed.stop_sequence))
        self.assertEqual(whole.usage.output_tokens, streamed.usage.output_tokens)
        return whole

    def test_thinking(self) -> None:
        reply = self.both_ways(messages=scripted(THOUGHT), thinking={"type": "enabled", "budget_tokens": 32})
        thinking, text = reply.content
        self.assertEqual((thinking.thinking, text.text), ("The sky is blue.", "It is sunny."))
        self.assertEqual(reply.stop_reason, "end_turn")
        self.assertTrue(thinking.signature and reply._request_id)

    def test_scripted_call(self) -> None:
        reply = self.both_ways(messages=scripted(CALL), tools=[WEATHER])
        (call,) = reply.content
        self.assertEqual((reply.stop_reason, call.name, call.input), ("tool_use", "weather", {"city": "Paris"}))

    def test_tool_loop(self) -> None:
        messages = user("What is the weather in Paris?")
        first = self.both_ways(messages=messages, tools=[WEATHER], tool_choice={"type": "tool", "name": "weather"})
        result = {"type": "tool_result", "tool_use_id": first.content[0].id, "content": "It is 17 degrees and sunny."}
        messages += [{"role": "assistant", "content": first.content}, *user([result])]
        second = client.messages.create(**SHORT, messages=messages, tools=[WEATHER], tool_choice={"type": "none"})
        self.assertIn("17", second.content[0].text)

    def test_tool_runner_goes_on_without_a_thread(self) -> None:
        cities = []

        def weather(city: str) -> str:
            """Get the weather in a city."""
            cities.append(city)
            return "It is sunny."

        tools = [anthropic.beta_tool(weather)]
        client.beta.messages.tool_runner(**SHORT, messages=scripted(CALL), tools=tools, max_iterations=2).until_done()
        self.assertEqual(cities[:1], ["Paris"])

    def test_prefill_and_stop_sequence(self) -> None:
        messages = [*user("Count to ten."), {"role": "assistant", "content": "1, 2, 3,"}]
        reply = self.both_ways(messages=messages, stop_sequences=["6"])
        self.assertEqual(
            (reply.content[0].text, reply.stop_reason, reply.stop_sequence), (" 4, 5, ", "stop_sequence", "6")
        )

    def test_count_tokens(self) -> None:
        options = {"model": "test", "system": "Be brief.", "messages": user("Hello"), "tools": [WEATHER]}
        usage = client.messages.create(**options, max_tokens=1).usage
        counted = client.messages.count_tokens(**options)
        self.assertEqual(counted.input_tokens, usage.input_tokens + usage.cache_read_input_tokens)

    def test_parsed_answer(self) -> None:
        reply = client.messages.parse(**SHORT, messages=user("Name Paris in JSON."), output_format=Place)
        self.assertIsInstance(reply.parsed_output, Place)

    def test_models(self) -> None:
        self.assertEqual([model.display_name for model in client.models.list()], ["test"])

    def test_error_types(self) -> None:
        with self.assertRaisesRegex(anthropic.BadRequestError, "prompt is too long") as bad:
            client.messages.create(**SHORT, messages=user("word " * 2000), stream=True)
        self.assertEqual(bad.exception.body["error"]["type"], "invalid_request_error")
        with self.assertRaises(anthropic.NotFoundError):
            client.messages.create(model="other", max_tokens=1, messages=user("Hi"))
        with self.assertRaises(anthropic.AuthenticationError):
            client.with_options(api_key="wrong").messages.create(**SHORT, messages=user("Hi"))


if __name__ == "__main__":
    unittest.main()
