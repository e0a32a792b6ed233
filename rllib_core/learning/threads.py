"""Gives the learning thread alone a team of OpenMP threads.

Every thread that runs a parallel operation keeps a team of its own. Once there are more of those than cores, GNU
OpenMP stops spinning between operations, and waking a sleeping team takes longer than a small matrix product.
"""

import ctypes

import torch


def use_threads(count: int) -> None:
    """Sets the calling thread's team. With a count of 1, the team that it had is dismissed."""
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
    if count == 1 and (dismiss := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        dismiss(1)
