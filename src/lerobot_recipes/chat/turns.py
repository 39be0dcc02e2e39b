"""A rendered message, checked and brought to one form."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

Message = Mapping[str, Any]


class Turn(NamedTuple):
    """`runs` is the text before, between and after the images, so it has one item more than `cameras`."""

    role: str
    runs: list[str]
    cameras: list[str]
    calls: list[dict[str, Any]]

    def message(self, *, blocks: bool) -> dict[str, Any]:
        """The turn as a chat template takes it. Text alone is a plain string, unless `blocks`."""
        content: Any = [{"type": "text", "text": self.runs[0]}] if blocks else self.runs[0]
        if self.cameras:
            pairs = [block for run in self.runs for block in ({"type": "image"}, {"type": "text", "text": run})]
            content = [block for block in pairs[1:] if block.get("text") != ""]
        return {"role": self.role, "content": content, **({"tool_calls": self.calls} if self.calls else {})}


def blocks_of(message: Message) -> list[Message]:
    content = message.get("content") or ""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def read_turn(message: Message, forbidden: re.Pattern[str], *, keep_calls: bool, target: bool) -> Turn:
    """Tool calls become text, unless `keep_calls`. `forbidden` matches the control tokens."""
    cameras, runs = [], [""]
    for block in blocks_of(message):
        if block["type"] == "text":
            runs[-1] += block["text"]
        elif block["type"] == "image" and "feature" in block:
            cameras.append(block["feature"])
            runs.append("")
        else:
            raise ValueError(f"A block needs type 'text', or type 'image' and a 'feature', but is {block!r:.80}.")

    calls = [_with_parsed_arguments(call) for call in message.get("tool_calls") or ()]
    written = [json.dumps(call["function"], ensure_ascii=False) for call in calls]
    for text in runs + written:
        if found := forbidden.search(text):
            raise ValueError(
                f"The text {text!r:.200} holds the control token {found[0]!r}, which the model would obey. "
                "Remove it from the labels or, if it is meant, list it in `allowed_tokens`."
            )
    if calls and not keep_calls:
        runs[-1] = "\n".join(filter(None, [runs[-1], *(f"<tool_call>{text}</tool_call>" for text in written)]))
        calls = []
    if target:
        if any(runs[:-1]):
            raise ValueError("A target has text before an image, which no model can write. Put the image first.")
        runs[-1] = runs[-1].lstrip()  # It would share a token with the header.
        if not (runs[-1] or calls):
            raise ValueError(f"The {message['role']} target has no text and no tool calls.")
    return Turn(message["role"], runs, cameras, calls)


def _with_parsed_arguments(call: Message) -> dict[str, Any]:
    """OpenAI's API gives arguments as JSON text, which a template would encode a second time."""
    arguments = call["function"].get("arguments") or {}
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except ValueError as error:
            raise ValueError(f"The arguments of the tool call {call!r:.200} are not JSON: {error}") from error
    return {**call, "function": {"name": call["function"]["name"], "arguments": arguments}}
