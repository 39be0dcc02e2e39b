"""Fine-tune SmolVLM2 as a planner, on the samples of a recipe that have a text target.

After `make demo`, a quick run on the CPU:

    python examples/train_planner.py outputs/demo/dataset --image-size=128 --steps=20 --batch-size=4
"""

import argparse
from dataclasses import asdict
from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor, Trainer, TrainingArguments, set_seed

from lerobot.datasets.recipe import load_recipe
from lerobot_recipes import ChatCollator, RecipeDataset, RecipeSampler


class RecipeTrainer(Trainer):
    """Draws the branches by their weights, and not by how many frames they apply to."""

    def _get_train_sampler(self, train_dataset=None):
        return RecipeSampler(self.train_dataset, seed=self.args.seed)


def load_processor(model: str, image_size: int):
    """SmolVLM's processor, set to show each camera as one tile. It spends a token on each 64x64 pixels."""
    size, tokens = {"longest_edge": image_size}, (image_size // 64) ** 2
    return AutoProcessor.from_pretrained(
        model, do_image_splitting=False, size=size, max_image_size=size, image_seq_len=tokens
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", help="a dataset folder or a Hub id")
    parser.add_argument("--recipe", default="subtask_mem", help="a YAML path or a shipped name")
    parser.add_argument("--cameras", nargs="*", help="shown where the recipe names none (default: all)")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    parser.add_argument("--output", type=Path, default="outputs/planner")
    parser.add_argument("--image-size", type=int, default=512, choices=range(64, 513, 64))
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    args = parser.parse_args()
    if args.output.exists() and any(args.output.iterdir()):
        parser.error(f"{args.output} is not empty. Give a new folder with --output.")
    set_seed(0)

    recipe = load_recipe(args.recipe)
    root = args.dataset if Path(args.dataset).is_dir() else None
    dataset = RecipeDataset(args.dataset, root=root, recipe=recipe, supervision="text")
    cameras = dataset.meta.camera_keys if args.cameras is None else args.cameras
    processor = load_processor(args.model, args.image_size)

    model = AutoModelForImageTextToText.from_pretrained(args.model, dtype=torch.float32)
    model.model.vision_model.requires_grad_(False)
    # Saved in config.json, so that inference reads both from the checkpoint.
    model.config.update({"recipe": asdict(recipe), "cameras": cameras})

    trainer = RecipeTrainer(
        model,
        TrainingArguments(
            args.output,
            max_steps=args.steps,
            per_device_train_batch_size=args.batch_size,
            learning_rate=args.learning_rate,
            warmup_steps=args.steps // 10,
            logging_steps=10,
            remove_unused_columns=False,  # The collator needs the messages and the cameras.
            dataloader_pin_memory=torch.cuda.is_available(),
            save_strategy="no",
            report_to="none",
        ),
        data_collator=ChatCollator(processor, cameras=cameras),
        train_dataset=dataset,
        processing_class=processor,
    )
    trainer.train()
    trainer.save_model()
    print(f"Saved the planner in {args.output}")


if __name__ == "__main__":
    main()
