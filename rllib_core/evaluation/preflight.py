"""Refuses evaluation settings that could only fail once training is over."""

import os

import torch

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.evaluation.config import EvaluationConfig, PromotionConfig
from policyline.rllib_core.evaluation.loss import loss_function
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.files import find_files


def check_evaluation(config: EvaluationConfig, promotion: PromotionConfig, has_env: bool, has_data: bool) -> None:
    """`has_data` says whether the run holds some of its own logs out."""
    check_loss(config)
    if promotion.evidence == "rollouts" and not has_env:
        raise InputError("promotion.evidence is rollouts, but there is no env to play")
    if promotion.evidence == "logs" and not has_data and config.data is None:
        raise InputError("promotion.evidence is logs, but there are none: set evaluation.data")


def check_loss(config: EvaluationConfig) -> None:
    loss_function(config)
    on_cluster = config.data is not None and config.data.evaluator_gpus > 0
    if config.device == "cuda" and not on_cluster and not torch.cuda.is_available():
        raise InputError("evaluation.device is cuda, but torch finds no GPU")


def check_unseen(held_out: DataConfig, trained_on: DataConfig) -> None:
    """Folders are searched recursively, so held-out files are easily among those trained on."""

    def files(config: DataConfig) -> set[str]:
        names = (source.name for source in find_files(config.path)[0])
        return {name if "://" in name else os.path.realpath(name) for name in names}

    if shared := files(held_out) & files(trained_on):
        raise InputError(
            f"{min(shared)} is in both data.path and evaluation.data.path, so the policy would be judged on what it "
            "learned from; keep them apart, or leave evaluation.data out to use the data.held_out share"
        )
