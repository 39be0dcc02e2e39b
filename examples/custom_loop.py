"""Train a text-only language model on a recipe's targets, in a plain PyTorch loop.

After `make demo`:

    python examples/custom_loop.py outputs/demo/dataset
"""

import argparse
from itertools import chain, islice, repeat
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

from lerobot_recipes import ChatCollator, RecipeDataset, RecipeSampler


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", help="a dataset folder or a Hub id")
    parser.add_argument("--recipe", default="subtask_mem", help="a YAML path or a shipped name, without image blocks")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=10)
    args = parser.parse_args()

    root = args.dataset if Path(args.dataset).is_dir() else None
    dataset = RecipeDataset(args.dataset, root=root, recipe=args.recipe, supervision="text")
    collator = ChatCollator(AutoTokenizer.from_pretrained(args.model))
    loader = DataLoader(dataset, batch_size=4, sampler=RecipeSampler(dataset), collate_fn=collator)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    passes = chain.from_iterable(repeat(loader))  # The sampler draws anew for each.
    for step, batch in enumerate(islice(passes, args.steps), 1):
        loss = model(**batch.to(device)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
