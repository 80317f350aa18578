"""`python use.py CLIENT`: uses the server at OPENAI_BASE_URL as the client's own docs would.

It prints what it got, as JSON. The tenant "plain" is SmolLM2-135M, and "caller" calls `weather` by
itself and then repeats the result.
"""

import json
import os
import sys
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

QUESTION = "What is the weather in Paris?"
CHAT = [{"role": "user", "content": QUESTION}]


class Place(BaseModel):
    """Where the user asks about."""

    city: Literal["Paris", "Oslo"]
    country: str = Field(max_length=12)
    is_capital: bool


def weather(city: Literal["Paris", "Oslo"]) -> str:
    """Look up the weather in a city."""
    return f"rain in {city}"


def use_openai():
    import openai

    chat = openai.OpenAI().chat.completions
    options = {"model": "plain", "messages": CHAT, "temperature": 0, "max_tokens": 100}
    tools = {"tools": [openai.pydantic_function_tool(Place)], "parallel_tool_calls": False}
    parsed = chat.parse(**options, response_format=Place).choices[0].message.parsed
    called = chat.parse(**options, **tools, tool_choice="required").choices[0].message
    with chat.stream(**options, **tools, tool_choice="required") as stream:
        streamed = stream.get_final_completion().choices[0].message
    result = {"role": "tool", "tool_call_id": called.tool_calls[0].id, "content": "rain"}
    history = {"messages": [*CHAT, called, result], "max_tokens": 3}
    return {
        "parsed": parsed.model_dump(),
        "called": called.tool_calls[0].function.parsed_arguments.model_dump(),
        "streamed": streamed.tool_calls[0].function.parsed_arguments.model_dump(),
        "tokens_after_result": chat.create(**options | history).usage.completion_tokens,
    }


def use_langchain():
    from langchain_openai import ChatOpenAI

    plain, caller = (
        ChatOpenAI(model=name, temperature=0, max_tokens=100) for name in ("plain", "caller")
    )
    bound = caller.bind_tools([weather])
    call = bound.invoke(QUESTION)
    result = {"role": "tool", "tool_call_id": call.tool_calls[0]["id"], "content": weather("Paris")}
    first, *chunks = bound.stream(QUESTION)
    return {
        "structured": [
            plain.with_structured_output(Place, method=method).invoke(QUESTION).model_dump()
            for method in ("json_schema", "function_calling")
        ],
        "calls": [
            (each["name"], each["args"]) for each in call.tool_calls + sum(chunks, first).tool_calls
        ],
        "answer": bound.invoke([*CHAT, call, result]).content,
    }


def use_pydantic_ai():
    from pydantic_ai import Agent, NativeOutput
    from pydantic_ai.models.openai import OpenAIChatModel

    settings = {"temperature": 0, "max_tokens": 100, "parallel_tool_calls": False}
    agents = [
        Agent(OpenAIChatModel("plain"), output_type=output, model_settings=settings)
        for output in (Place, NativeOutput(Place))
    ]
    return {
        "structured": [agent.run_sync(QUESTION).output.model_dump() for agent in agents],
        "answer": Agent(OpenAIChatModel("caller"), tools=[weather]).run_sync(QUESTION).output,
    }


def use_lm_eval():
    import lm_eval
    from lm_eval.tasks import TaskManager

    task = {
        "task": "rivers",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(Path(__file__).with_name("rivers.jsonl"))}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    url, key = f"{os.environ['OPENAI_BASE_URL']}/completions", os.environ["OPENAI_API_KEY"]
    results = lm_eval.simple_evaluate(
        "local-completions",
        {"model": "plain", "base_url": url, "auth_token": key},
        tasks=[task],
        batch_size=4,
        task_manager=TaskManager(include_defaults=False),
    )
    samples = results["samples"]["rivers"]
    return [[logprob for logprob, _ in sample["filtered_resps"]] for sample in samples]


print(json.dumps(globals()[f"use_{sys.argv[1]}"]()))
