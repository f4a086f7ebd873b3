"""Bring prompts, and message lists of the usual shapes, into one form: OpenAI's, with text as each content."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from .fields import ABSENT, folded, is_too_deep

Message = dict[str, Any]

JOINER = "\n\n"
TOOLS_FIELD = "tools"
ROLE_KEYS, CONTENT_KEYS = ("role", "from"), ("content", "value")
# Any other role reaches the template as it is.
ROLES = {
    "system": "system",
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "model", "bot", "ai", "function_call"], "assistant"),
    **dict.fromkeys(["tool", "observation", "function_response"], "tool"),
}


class BadConversationError(Exception):
    """Its message is the reason for rejecting the record."""


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None = None
    is_chat: bool = True
    """Whether it goes into the model's chat template. If not, it is a prompt and a text, joined by a blank line."""

    def joined(self) -> str:
        return JOINER.join(message["content"] for message in self.messages)

    def hash(self) -> str:
        """It leaves the template out, so that runs of different models can be paired."""
        turns = [[one["role"], one["content"], is_scored(one), one.get("tool_calls")] for one in self.messages]
        # No plain text has the same hash, since 0xFF is no UTF-8.
        return xxh3_128_hexdigest(b"\xff" + json.dumps(turns, sort_keys=True, default=str).encode())

    def to_bytes(self) -> bytes:
        return json.dumps(self, ensure_ascii=False, default=str).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Conversation:
        return cls(*json.loads(content))


def is_scored(message: Message) -> bool:
    """In OpenAI's fine-tuning files, a weight of 0 marks an assistant's turn that is only context."""
    return bool(message["role"] == "assistant" and message.get("weight") != 0)


def conversation_of(prompts: Sequence[Any], text: Any, tools: Any, *, chat: bool) -> Conversation | None:
    """From the values of the prompt fields, the text field and `tools`. None for a plain text without context."""
    earlier: list[Message] = []  # from the prompt fields that hold messages
    strings: list[str] = []  # from those that hold text
    for prompt in prompts:
        if type(prompt) is str:
            strings += [prompt] if prompt.strip() else []
        elif not (prompt is None or prompt is ABSENT or prompt != prompt):  # pandas writes a missing value as NaN
            earlier += [one | {"weight": 0} if is_scored(one) else one for one in _messages(prompt, "a prompt")]

    if chat and not prompts and isinstance(text, str):
        text = parsed_messages(text) or text
    if isinstance(text, str):
        if not (chat or earlier or strings):
            return None
        messages, chat = [*earlier, {"role": "assistant", "content": text}], chat or bool(earlier)
    else:
        messages, chat = earlier + _messages(text), True
    if not any(map(is_scored, messages)):
        raise BadConversationError("the conversation has no assistant's turn")

    # Many templates refuse a conversation that the assistant opens, so an answer without a prompt gets an empty one.
    if strings or (isinstance(text, str) and not earlier):
        role = "user" if messages[0]["role"] == "assistant" else "system"
        messages.insert(0, {"role": role, "content": JOINER.join(strings)})
    return Conversation(messages, _tools(tools) if chat else None, chat)


def parsed_messages(text: str) -> list[Message] | None:
    """The messages that a string holds as JSON, as a CSV cell does."""
    try:
        return _messages(_parsed_array(text))
    except BadConversationError:
        return None


def _parsed_array(text: str) -> list[Any] | None:
    try:
        array = json.loads(text) if text.startswith("[") else None
    except ValueError, RecursionError:
        return None
    return None if is_too_deep({"": array}) else array


def _messages(value: Any, what: str = "the text") -> list[Message]:
    if isinstance(value, dict) and all(isinstance(column, list) for column in value.values()):
        # Hugging Face datasets stores a sequence of messages as one list for each key.
        if len(set(map(len, value.values()))) > 1:
            raise BadConversationError("the roles and the contents differ in number")
        value = [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    if not isinstance(value, list):
        raise BadConversationError(f"{what} is not a string")
    if not all(isinstance(message, dict) for message in value):
        if type(value[0]) is int:
            raise BadConversationError(f"{what} is token ids, which must be decoded to text first")
        raise BadConversationError(f"{what} is not a string or a list of messages")
    return list(map(_message, value))


def _message(given: dict[str, Any]) -> Message:
    # Parquet gives every message the keys of all, and templates test for a key such as `tool_calls` with `in`.
    rest = {key: value for key, value in given.items() if value is not None and value != []}
    role = next((rest.pop(key) for key in ROLE_KEYS if key in rest), None)
    content = next((rest.pop(key) for key in CONTENT_KEYS if key in rest), "")
    if not isinstance(role, str):
        raise BadConversationError("a message has no 'role' or 'from'")
    if not any(key in given for key in (*CONTENT_KEYS, "tool_calls", "function_call")):
        raise BadConversationError("a message has no 'content' or 'value'")
    role = ROLES.get(folded(role), role)
    return {"role": role, "content": _content(content, role), **rest}


def _content(content: Any, role: str) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) and "type" in part else part for part in parts]
    if all(isinstance(text, str) for text in texts):
        return "".join(texts)  # type: ignore[arg-type]
    if role == "tool":  # its result may be any JSON value
        return json.dumps(content, ensure_ascii=False, default=str)
    raise BadConversationError("a message has content that is not text, such as an image")


def _tools(value: Any) -> list[Any] | None:
    """A record's tool definitions, as a list or as its JSON. A field of that name may also mean something else."""
    value = _parsed_array(value) if isinstance(value, str) else value
    return value if value and isinstance(value, list) and all(isinstance(tool, dict) for tool in value) else None
