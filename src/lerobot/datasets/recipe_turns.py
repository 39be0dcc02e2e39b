"""Turns with their `${placeholders}` parsed, ready to be filled in."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .language import parse_tool_calls

if TYPE_CHECKING:
    from .recipe import MessageTurn

PLACEHOLDER_RE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_TOKEN = re.compile(r"(\$\$\{)|" + PLACEHOLDER_RE.pattern + r"|\$\{")

Message = dict[str, Any]
Texts = Mapping[str, str]
"""The text of each binding that is present."""
Calls = Mapping[str, Any]
"""The tool calls, as stored, of each binding that has some."""


class Template:
    """A string with placeholders."""

    def __init__(self, source: str) -> None:
        self.names: list[str] = []
        self._format = _TOKEN.sub(self._convert, source.replace("%", "%%"))

    def _convert(self, token: re.Match[str]) -> str:
        if token[1]:
            return "${"
        if not token[2]:
            written = "".join(token.string[token.start() : token.start() + 40].partition("}")[:2])
            name = (re.findall(r"\w+", written) or ["name"])[0]
            raise ValueError(f"Malformed placeholder {written!r}. Write '${{{name}}}', or '$${{' for a literal '${{'.")
        self.names.append(token[2])
        return "%s"

    def fill(self, texts: Texts) -> str:
        names = self.names
        if len(names) == 1:
            return self._format % texts.get(names[0], "")
        return self._format % tuple([texts.get(name, "") for name in names])


class Turn:
    """A compiled `MessageTurn`."""

    def __init__(self, turn: "MessageTurn") -> None:
        self.role, self.stream, self.target = turn.role, turn.stream, turn.target
        self.if_present, self.calls_from = turn.if_present, turn.tool_calls_from
        self._text = Template(turn.content) if isinstance(turn.content, str) else None
        self._blocks = None
        if isinstance(turn.content, list):
            self._blocks = [{key: Template(value) for key, value in block.items()} for block in turn.content]

        blocks = self._blocks or ([{"text": self._text}] if self._text else [])
        self._prose = [block["text"] for block in blocks if "text" in block]
        self._prose_names = [name for template in self._prose for name in template.names]
        self._has_words = any(template.fill({}).strip() for template in self._prose)
        self.placeholders = [name for block in blocks for template in block.values() for name in template.names]
        self.names = [name for name in (self.if_present, *self.placeholders, self.calls_from) if name is not None]

    def has_text(self, texts: Texts) -> bool:
        for name in self._prose_names:
            if texts.get(name, "").strip():
                return True
        return self._has_words

    def text(self, texts: Texts) -> str:
        return "\n".join([template.fill(texts) for template in self._prose])

    def lacks(self, texts: Texts, calls: Calls) -> str | None:
        """The binding without which this turn cannot be trained on, if there is one."""
        if self.target:
            for name in self.placeholders:
                if not texts.get(name, "").strip():
                    return name
            return None if self.calls_from in calls else self.calls_from
        if self.placeholders and not self.has_text(texts) and self.calls_from not in calls:
            return self.placeholders[0]
        return None

    def message(self, texts: Texts, calls: Calls) -> Message:
        message: Message = {"role": self.role}
        if self._text is not None:
            message["content"] = self._text.fill(texts)
        elif self._blocks is not None:
            message["content"] = [{key: part.fill(texts) for key, part in block.items()} for block in self._blocks]
        if calls and self.calls_from is not None and self.calls_from in calls:
            message["tool_calls"] = parse_tool_calls(calls[self.calls_from])
        return message


def kept(turns: list[Turn], texts: Texts) -> list[Turn]:
    """The turns that `if_present` leaves."""
    return [turn for turn in turns if turn.if_present is None or turn.if_present in texts]


def conversation(turns: list[Turn], texts: Texts, calls: Calls) -> dict[str, Any]:
    messages: list[Message] = []
    streams, targets = [], []
    for turn in turns:
        if turn.target:
            targets.append(len(messages))
        messages.append(turn.message(texts, calls))
        streams.append(turn.stream)
    return {"messages_rendered": messages, "message_streams": streams, "target_message_indices": targets}


def split_values(values: Mapping[str, Any]) -> tuple[Texts, Calls]:
    """Split bindings given as rows, plain strings or `None`."""
    rows = {
        name: value if isinstance(value, Mapping) else {"content": value}
        for name, value in values.items()
        if value is not None
    }
    texts = {name: "" if row.get("content") is None else str(row["content"]) for name, row in rows.items()}
    return texts, {name: row["tool_calls"] for name, row in rows.items() if row.get("tool_calls")}
