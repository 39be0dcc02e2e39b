import torch

from lerobot.policies import PreTrainedPolicy

from . import note
from .configuration_probe import ProbeConfig


class ProbePolicy(PreTrainedPolicy):
    """A one-weight policy that reads only `task`."""

    config_class, name = ProbeConfig, "probe"

    def __init__(self, config, **_):
        super().__init__(config)
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def get_optim_params(self):
        return self.parameters()

    def forward(self, batch):
        note(training=self.training, index=batch["index"].tolist(), task=list(batch["task"]))
        return (batch["action"] - self.weight).square().mean(), None

    def predict_action_chunk(self, batch):
        return self.weight

    select_action = predict_action_chunk

    def reset(self):
        pass
