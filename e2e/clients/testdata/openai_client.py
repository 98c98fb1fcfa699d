"""The official client against SmolLM2, served at $OPENAI_BASE_URL with a context of 1,024 tokens."""

import json
import os
import unittest
from typing import Any, Literal

import openai
from pydantic import BaseModel, Field
from scripted import CALL, THOUGHT, scripted

client = openai.OpenAI(base_url=os.environ["OPENAI_BASE_URL"], max_retries=0, timeout=120)
GREEDY: dict[str, Any] = {"model": "test", "temperature": 0}
QUESTION = "What is the capital of France?"
FACT = "Ada is 36 years old and lives in London. Describe her as JSON."
WEATHER = "What is the weather in Paris?"
RESULT = "It is 17 degrees and sunny."


class Person(BaseModel):  # type: ignore[misc]
    name: str = Field(max_length=20)
    age: int = Field(ge=0, le=150)
    city: Literal["London", "Paris"]


class Weather(BaseModel):  # type: ignore[misc]
    """Get the weather in a city."""

    city: Literal["London", "Paris"]


def user(text: str) -> list[Any]:
    return [{"role": "user", "content": text}]


class Chat(unittest.TestCase):
    def test_models(self) -> None:
        self.assertEqual([model.id for model in client.models.list()], ["test"])
        self.assertEqual(client.models.retrieve("test").owned_by, "lockstep")

    def test_streamed_and_whole_agree(self) -> None:
        options = GREEDY | {"messages": user(QUESTION), "max_tokens": 16, "logprobs": True, "top_logprobs": 2}
        whole = client.chat.completions.create(**options)
        choice = whole.choices[0]
        self.assertIn("Paris", choice.message.content)
        self.assertTrue(whole._request_id)
        self.assertTrue(
            b"".join(bytes(t.bytes) for t in choice.logprobs.content).decode().startswith(choice.message.content)
        )
        with client.chat.completions.stream(**options, stream_options={"include_usage": True}) as stream:
            pieces = [event.delta for event in stream if event.type == "content.delta"]
            joined = stream.current_completion_snapshot
        self.assertEqual("".join(pieces), choice.message.content)
        self.assertEqual(joined.choices[0].logprobs.content, choice.logprobs.content)
        self.assertEqual(joined.usage.total_tokens, whole.usage.total_tokens)

    def test_completions(self) -> None:
        options = GREEDY | {"prompt": ["1, 2, 3,", "a b c"], "max_tokens": 4, "echo": True, "logprobs": 1}
        texts = [choice.text for choice in client.completions.create(**options).choices]
        self.assertTrue(texts[0].startswith("1, 2, 3, 4"), texts)
        streamed = ["", ""]
        for chunk in client.completions.create(**options, stream=True):
            streamed[chunk.choices[0].index] += chunk.choices[0].text
        self.assertEqual(streamed, texts)

    def test_tool_loop(self) -> None:
        messages = user(WEATHER)
        options = GREEDY | {"tools": [openai.pydantic_function_tool(Weather)], "parallel_tool_calls": False}
        with client.chat.completions.stream(**options, messages=messages, tool_choice="required") as stream:
            first = stream.get_final_completion().choices[0]
        self.assertEqual(first.finish_reason, "tool_calls")
        (call,) = first.message.tool_calls
        self.assertEqual((call.function.name, call.function.parsed_arguments), ("Weather", Weather(city="Paris")))
        messages += [first.message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
        second = client.chat.completions.create(**options, messages=messages, tool_choice="none", max_tokens=48)
        self.assertIn("17", second.choices[0].message.content)

    def test_scripted_call(self) -> None:
        tool = {"type": "function", "function": {"name": "weather", "parameters": Weather.model_json_schema()}}
        reply = client.chat.completions.create(**GREEDY, messages=scripted(CALL), tools=[tool], max_tokens=64)
        (call,) = reply.choices[0].message.tool_calls
        self.assertEqual((call.function.name, json.loads(call.function.arguments)), ("weather", {"city": "Paris"}))

    def test_parsed_answer(self) -> None:
        reply = client.chat.completions.parse(**GREEDY, messages=user(FACT), response_format=Person)
        self.assertEqual(reply.choices[0].message.parsed, Person(name="Ada", age=36, city="London"))
        with self.assertRaises(openai.LengthFinishReasonError):
            client.chat.completions.parse(**GREEDY, messages=user(FACT), response_format=Person, max_tokens=2)

    def test_error_types(self) -> None:
        options = {"model": "test", "messages": user("Hi")}
        with self.assertRaises(openai.BadRequestError) as bad:
            client.chat.completions.create(**options, top_p=7)
        self.assertEqual(bad.exception.param, "top_p")
        with self.assertRaisesRegex(openai.BadRequestError, "1024"):
            client.chat.completions.create(model="test", messages=user("word " * 2000), stream=True)
        with self.assertRaises(openai.NotFoundError):
            client.chat.completions.create(model="other", messages=user("Hi"))
        with self.assertRaises(openai.NotFoundError):
            client.embeddings.create(model="test", input="Hi")
        with self.assertRaises(openai.AuthenticationError):
            client.with_options(api_key="wrong").chat.completions.create(**options)


class Responses(unittest.TestCase):
    def test_streamed_and_whole_agree(self) -> None:
        options = GREEDY | {"input": QUESTION, "instructions": "Be brief.", "max_output_tokens": 32}
        whole = client.responses.create(**options)
        self.assertIn("Paris", whole.output_text)
        with client.responses.stream(**options) as stream:
            pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
            self.assertEqual(stream.get_final_response().usage.total_tokens, whole.usage.total_tokens)
        self.assertEqual("".join(pieces), whole.output_text)

    def test_tool_loop(self) -> None:
        items = user(WEATHER)
        tool = {"type": "function", "name": "weather", "parameters": Weather.model_json_schema(), "strict": True}
        options = GREEDY | {"tools": [tool], "max_output_tokens": 48}
        with client.responses.stream(**options, input=items, tool_choice={"type": "function", "name": "weather"}) as s:
            (call,) = s.get_final_response().output
        self.assertEqual(json.loads(call.arguments), {"city": "Paris"})
        items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}]
        self.assertIn("17", client.responses.create(**options, input=items, tool_choice="none").output_text)

    def test_parsed_answer(self) -> None:
        reply = client.responses.parse(**GREEDY, input=FACT, text_format=Person)
        self.assertEqual(reply.output_parsed, Person(name="Ada", age=36, city="London"))

    def test_stored_conversation(self) -> None:
        options = GREEDY | {"max_output_tokens": 64}
        with client.responses.stream(**options, input=scripted(THOUGHT)) as stream:
            first = stream.get_final_response()
        self.assertEqual(
            ([item.type for item in first.output], first.output_text), (["reasoning", "message"], "It is sunny.")
        )
        self.assertEqual(client.responses.retrieve(first.id).output_text, first.output_text)
        asked = list(client.responses.input_items.list(first.id, order="asc", limit=4))
        self.assertEqual([item.content[0].text for item in asked], [turn["content"] for turn in scripted(THOUGHT)])

        second = client.responses.create(**options, previous_response_id=first.id, input="go")
        references = [{"type": "item_reference", "id": item.id} for item in asked + first.output]
        counted = client.responses.input_tokens.count(model="test", input=references + user("go"))
        self.assertEqual(second.usage.input_tokens, counted.input_tokens)
        self.assertGreater(second.usage.input_tokens, first.usage.input_tokens)

        client.responses.delete(first.id)
        with self.assertRaises(openai.NotFoundError):
            client.responses.create(**options, previous_response_id=first.id, input="go")

    def test_custom_tool_in_a_namespace(self) -> None:
        grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "GET " city\ncity: "London" | "Paris"'}
        custom = {"type": "custom", "name": "query", "format": grammar}
        tool = {"type": "namespace", "name": "sky", "description": "The weather.", "tools": [custom]}
        options = GREEDY | {"tools": [tool], "parallel_tool_calls": False, "max_output_tokens": 48}
        with client.responses.stream(**options, input=WEATHER, tool_choice="required") as stream:
            (call,) = stream.get_final_response().output
        self.assertEqual((call.type, call.namespace, call.name), ("custom_tool_call", "sky", "query"))
        self.assertIn(call.input, ["GET London", "GET Paris"])


if __name__ == "__main__":
    unittest.main()
