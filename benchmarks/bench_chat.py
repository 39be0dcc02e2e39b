"""`ChatCollator` beside the bare processor call on the same batch. The target is at most 1.5x."""

import random
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

from .harness import isolated, table

VLM, LM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
CAMERAS = ["observation.images.top", "observation.images.wrist"]
WORDS = ["pick", "up", "the", "red", "cube", "and", "put", "it", "into", "left", "bowl", "then", "open", "drawer"]
SMALL = {"do_image_splitting": False, "size": {"longest_edge": 512}}
# Name, model, processor options, batch size, exchanges in a conversation, image height and width.
CASES = [
    ("SmolVLM2 as released, two 480x640 cameras", VLM, {}, 2, 1, (480, 640)),
    ("SmolVLM2 without splitting, two 480x640 cameras", VLM, SMALL, 16, 1, (480, 640)),
    ("SmolVLM2 without splitting, two 96x96 cameras", VLM, SMALL, 16, 4, (96, 96)),
    ("SmolLM2, text", LM, {}, 8, 1, None),
    ("SmolLM2, text", LM, {}, 256, 1, None),
    ("SmolLM2, text", LM, {}, 32, 4, None),
]


def measure(model: str, options: dict[str, Any], size: int, exchanges: int, shape: list[int] | None) -> list[float]:
    """Median CPU milliseconds a batch, for the bare call and the collator. Each batch has new text."""
    import torch
    from transformers import AutoProcessor

    from lerobot_recipes import ChatCollator

    torch.set_num_threads(1)
    processor = AutoProcessor.from_pretrained(model, **options)
    collator = ChatCollator(processor, cameras=CAMERAS if shape else None)
    draw = random.Random(0)
    images = {key: torch.rand(3, *shape) for key in CAMERAS} if shape else {}

    def sample() -> dict[str, Any]:
        roles = ["user", "assistant"] * exchanges
        messages = [{"role": role, "content": " ".join(draw.choices(WORDS, k=draw.randint(4, 20)))} for role in roles]
        return {**images, "messages": messages, "target_message_indices": list(range(1, len(roles), 2))}

    def bare_call(samples: list[dict[str, Any]]) -> Callable[[], object]:
        """The processor alone: the template is applied and the images are bytes before the clock starts."""
        texts = [processor.apply_chat_template(sample["messages"], tokenize=False) for sample in samples]
        if not shape:
            return partial(processor, text=texts, padding=True, return_tensors="pt")
        texts = [text.replace("User: ", "User:<image><image>", 1) for text in texts]
        pictures = [[(sample[key] * 255).round().byte() for key in CAMERAS] for sample in samples]
        return partial(processor, text=texts, images=pictures, padding=True, return_tensors="pt")

    def timed(call: Callable[[], object]) -> float:
        start = time.process_time()
        call()
        return (time.process_time() - start) * 1000

    batches = [[sample() for _ in range(size)] for _ in range(15 if shape else 61)]
    times = [(timed(bare_call(batch)), timed(partial(collator, batch))) for batch in batches]
    return [median(column) for column in zip(*times, strict=True)]


def main() -> None:
    rows = []
    for name, model, options, size, exchanges, shape in CASES:
        bare, ours = isolated(measure, model, options, size, exchanges, shape)
        rows.append([name, size, exchanges, f"{bare:.1f}", f"{ours:.1f}", f"{ours / bare:.2f}x"])
    header = ["Processor", "Batch", "Targets a sample", "Bare call, ms", "ChatCollator, ms", "Ratio"]
    table("Chat collation", header, rows)
