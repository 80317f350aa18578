"""From what a caller gives `generate` or `embed` to token ids."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

from .errors import ArgumentError, ContextError
from .messages import Message, is_message, normalised, plain
from .model import TextModel
from .tools import checked_tools, spelled_out

# Of a text that is to be cut, at most this much is tokenised, or the model's own limit if larger.
MAX_CUT_CHARACTERS = 2**21
UNSETTLED_TOKENS = 128  # A word that is cut in two may change this many tokens beside the cut.
CONTINUE_HERE = "\N{CUNEIFORM SIGN BA}\N{OGHAM LETTER LUIS}\N{YI SYLLABLE IX} "
RESERVED_VARIABLES = ("messages", "tools", "add_generation_prompt", "continue_final_message")


def is_chat(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and bool(prompt) and is_message(prompt[0])


def prompt_tokens(
    model: TextModel,
    prompt: Any,
    *,
    add_special_tokens: bool = True,
    truncate_prompt_tokens: int | None = None,
    **chat_options: Any,
) -> list[int]:
    """`chat_options` are those of `chat_text`. A template adds the special tokens that it wants."""
    kept = truncate_prompt_tokens
    if kept is not None and (not is_integer(kept) or kept == 0 or kept < -1):
        raise ArgumentError(
            f"truncate_prompt_tokens must be -1, or an integer of 1 or more, not {kept!r:.40}",
            "truncate_prompt_tokens",
        )
    kept = model.max_length - 1 if kept == -1 else kept
    if is_chat(prompt):
        most = max(model.max_characters, MAX_CUT_CHARACTERS if kept else 0)
        text = chat_text(model, prompt, most, **chat_options)
        tokens = model.control_tokens().encode(text, "prompt")
    elif given := [name for name, value in chat_options.items() if value]:
        raise ArgumentError(f"{given[0]} needs chat messages as the prompt", given[0])
    elif isinstance(prompt, str):
        tokens = _text_tokens(model, prompt, add_special_tokens, kept)
    else:
        prompt = prompt.tolist() if hasattr(prompt, "tolist") else prompt
        ids = prompt[-kept:] if kept and isinstance(prompt, list | tuple) else prompt
        tokens = checked_ids(ids, model.vocabulary_size, model.max_length, "prompt")
    if not tokens:
        raise ArgumentError("the prompt has no tokens", "prompt")
    return tokens[-kept:] if kept else tokens


def _text_tokens(model: TextModel, text: str, framed: bool, kept: int | None) -> list[int]:
    def encode(part: str) -> list[int]:
        return model.tokenizer().encode(part, "prompt", add_special_tokens=framed)

    if not kept:
        check_characters(model, len(text), "prompt")
        return encode(text)
    tokens = enough_tokens(encode, text, min(kept, model.max_length), "left", "prompt")
    start = model.tokenizer().layouts[1][0].ids if framed else []  # Models need their first token.
    return start + tokens[len(start) - kept :] if len(start) < kept < len(tokens) else tokens


def enough_tokens(
    encode: Callable[[str], list[int]], text: str, count: int, side: str, parameter: str
) -> list[int]:
    """All the tokens of a text, or more than `count` from the side opposite the one to be cut."""
    wanted = count + UNSETTLED_TOKENS
    size, limit = 8 * wanted, max(MAX_CUT_CHARACTERS, 64 * wanted)
    while True:
        tokens = encode(text[-size:] if side == "left" else text[:size])
        if size >= len(text) or len(tokens) > wanted:
            return tokens
        if size >= limit:
            raise ContextError(
                f"{size} characters of {parameter} make only {len(tokens)} tokens, and no more "
                "than that is read",
                parameter,
            )
        size = min(4 * size, limit)


def chat_text(
    model: TextModel,
    chat: Sequence[Any],
    max_characters: int,
    *,
    tools: Any = None,
    chat_template_kwargs: Any = None,
    continue_final_message: bool = False,
    add_generation_prompt: bool | None = None,
) -> str:
    """The rendered chat, in which the control tokens that its inputs spell are escaped."""
    if len(chat) > max_characters // 64:
        raise ContextError(
            f"the model's context is {model.max_length} tokens, and the chat has "
            f"{len(chat)} messages",
            "prompt",
        )
    if continue_final_message and add_generation_prompt:
        raise ArgumentError(
            "add_generation_prompt starts a new message, so it cannot continue the final one",
            "continue_final_message",
        )
    tools, messages = checked_tools(tools), normalised(chat)
    if (count := sum(len(message["content"]) for message in messages)) > max_characters:
        check_characters(model, count, "prompt")
    template, control = model.template(with_tools=bool(tools)), model.control_tokens()
    if "developer" not in template.source:  # OpenAI's newer name for the system's role
        messages = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
    given = _variables(chat_template_kwargs)
    given["add_generation_prompt"] = (
        not continue_final_message if add_generation_prompt is None else bool(add_generation_prompt)
    )

    def escape(every_initial: bool) -> tuple[list[Message], dict[str, Any]]:
        chat = [_escaped(model, message, every_initial) for message in messages]
        listed = control.escape(tools, "tools", every_initial)
        if "tools" not in template.variables:
            chat = spelled_out(chat, listed, template.source)
        variables = control.escape(given, "chat_template_kwargs", every_initial)
        return chat, variables | {"tools": listed or None}

    def render(inputs: tuple[list[Message], dict[str, Any]]) -> str:
        chat, variables = inputs

        def whole(chat: list[Message]) -> str:
            return template.render(chat, max_characters, **variables)

        return _continued(whole, chat) if continue_final_message else whole(chat)

    return control.guarded(escape, render, "prompt")


def _escaped(model: TextModel, message: Message, every_initial: bool) -> Message:
    escaped: Message = model.control_tokens().escape(message, "prompt", every_initial)
    if message["role"] != "assistant":
        return escaped
    # The model's own markup, such as <think>, comes back in the text that it wrote.
    special = model.control_tokens(of_template=False)
    return escaped | {"content": special.escape(message["content"], "prompt", every_initial)}


def _variables(given: Any) -> dict[str, Any]:
    name = "chat_template_kwargs"
    if not isinstance(given, Mapping | None):
        raise ArgumentError(f"{name} must be a dict, not {type(given).__name__}", name)
    variables: dict[str, Any] = plain(given or {}, name)
    for reserved in RESERVED_VARIABLES:
        if reserved in variables:
            raise ArgumentError(f"{name} cannot set {reserved}, which is an argument", name)
    return variables


def _continued(render: Callable[[list[Message]], str], messages: list[Message]) -> str:
    *earlier, last = messages
    text = render([*earlier, last | {"content": last["content"] + CONTINUE_HERE}])
    before, found, after = text.rpartition(CONTINUE_HERE.rstrip())
    if not found:
        raise ArgumentError(
            "the chat template leaves out the final message", "continue_final_message"
        )
    return before if after.startswith(" ") else before.rstrip()  # as the template trims


def checked_ids(given: Any, vocabulary: int, max_length: int, parameter: str) -> list[int]:
    ids = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(ids, list | tuple):
        raise ArgumentError(
            f"{parameter} must be text or a list of token ids, not {type(ids).__name__}", parameter
        )
    check_tokens(len(ids), max_length, parameter)
    for token in ids:
        if not is_integer(token) or not 0 <= token < vocabulary:
            raise ArgumentError(
                f"{parameter} holds {token!r:.40}, which is no token id from 0 to {vocabulary - 1}",
                parameter,
            )
    return [int(token) for token in ids]


def is_integer(value: object) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def check_tokens(count: int, max_length: int, parameter: str) -> None:
    if count > max_length:
        raise ContextError(
            f"the model's context is {max_length} tokens, and it got {count}", parameter
        )


def check_characters(model: TextModel, count: int, parameter: str) -> None:
    if count > model.max_characters:
        raise ContextError(
            f"the model's context is {model.max_length} tokens, and it got {count} characters",
            parameter,
        )
