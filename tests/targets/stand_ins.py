"""Targets that run on this host, yet take the decisions that another CPU would."""

from dataclasses import replace

from nnopt.core.errors import Error
from nnopt.core.target import target_named
from nnopt.runtime.jit import check_runs_here


def stand_in(name, threads):
    """The preset if the host can run it, or else its vectors, registers and cache with the host's instructions."""
    target = target_named(name, threads)
    try:
        check_runs_here(target)
    except Error:
        host = target_named()
        return replace(target, triple=host.triple, cpu=host.cpu, features=host.features)
    return target
