"""One step of a hierarchical policy: the planner names the subtask, and the policy acts on it.

A frame of a dataset stands in for the robot. After `make demo` and train_planner.py:

    python examples/plan_and_act.py outputs/demo/dataset --planner=outputs/planner \\
        --policy=outputs/demo/train/checkpoints/last/pretrained_model
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from lerobot.configs import PreTrainedConfig
from lerobot.datasets import LeRobotDataset
from lerobot.policies import get_policy_class, make_pre_post_processors
from lerobot_recipes import ChatCollator, Prompts

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Planner:
    """A checkpoint of train_planner.py."""

    def __init__(self, folder: str) -> None:
        self.prompts = Prompts.from_checkpoint(folder)
        self.model = AutoModelForImageTextToText.from_pretrained(folder).to(DEVICE)
        self.processor = AutoProcessor.from_pretrained(folder)
        self.collator = ChatCollator(self.processor, cameras=self.model.config.cameras)

    def ask(self, branch: str, observation: dict, **values: str) -> str:
        inputs = self.collator.prompt(self.prompts.text_prompt(branch, **values), observation).to(DEVICE)
        output = self.model.generate(**inputs, max_new_tokens=48, do_sample=False, use_cache=True)
        return self.processor.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()


class Policy:
    """A checkpoint of `lerobot-train --recipe`, for a policy that reads only `task`, such as SmolVLA."""

    def __init__(self, folder: str) -> None:
        config = PreTrainedConfig.from_pretrained(folder)
        config.device = DEVICE
        self.model = get_policy_class(config.type).from_pretrained(folder, config=config)
        self.before, self.after = make_pre_post_processors(
            config, pretrained_path=folder, preprocessor_overrides={"device_processor": {"device": DEVICE}}
        )

    def act(self, observation: dict, prompt: str) -> torch.Tensor:
        self.model.reset()  # Drop the actions that are queued for an earlier subtask.
        return self.after(self.model.select_action(self.before({**observation, "task": prompt})))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", help="a dataset folder or a Hub id")
    parser.add_argument("--planner", required=True)
    parser.add_argument("--policy", required=True)
    parser.add_argument("--frame", type=int, default=0)
    args = parser.parse_args()

    frame = LeRobotDataset(args.dataset, root=args.dataset if Path(args.dataset).is_dir() else None)[args.frame]
    observation = {key: value for key, value in frame.items() if key.startswith("observation.")}
    task = frame["task"]

    subtask = Planner(args.planner).ask("high_level_subtask", observation, task=task)
    prompt = Prompts.from_checkpoint(args.policy).action_prompt(task=task, subtask=subtask)
    action = Policy(args.policy).act(observation, prompt)
    print(f"task: {task}\nsubtask: {subtask}\naction: {[round(value, 2) for value in action[0].tolist()]}")


if __name__ == "__main__":
    main()
