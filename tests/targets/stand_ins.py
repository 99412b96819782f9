"""Targets that run on this host, yet take the decisions of a preset, so that no test depends on the host's CPU."""

from dataclasses import replace

from targets.emulator import can_emulate_amx, emulate_amx, host_with_amx

from nnopt.core.target import PRESETS, target_named
from nnopt.core.ways import WAYS


def is_stood_in(name):
    return not target_named().runs(target_named(name))


def stand_in(name, threads):
    """The preset if the host can run it, or else its machine with the host's instructions.

    AMX's own instructions run in an emulator. A host that cannot have that takes the plans for vectors alone.
    """
    target, host = target_named(name, threads), target_named()
    if not is_stood_in(name):
        return target
    converts_halves = target.converts_halves and host.converts_halves
    features, ways = host.features, target.ways
    if target.has("amx-tile") and can_emulate_amx():
        emulate_amx()
        features = host_with_amx().features
    else:
        ways = tuple(way for way in ways if not WAYS[way].on_engine)
    known = {"triple": host.triple, "cpu": host.cpu, "features": features}
    return replace(target, **known, ways=ways, converts_halves=converts_halves)


def prepare_for(target):
    """A process that is sent a stand-in may have been forked before the emulator was loaded."""
    if target.has("amx-tile") and is_stood_in("amx"):
        emulate_amx()


def drawn(random, threads):
    """Any preset, as the fuzzers want one. AVX2 is the commonest CPU, so it comes up most often."""
    return stand_in(random.choice(["avx2", "avx2", *PRESETS]), threads)


def summary():
    native = [name for name in PRESETS if not is_stood_in(name)]
    others = [name for name in PRESETS if is_stood_in(name)]
    return f"Presets that this CPU runs: {', '.join(native) or 'none'}. It stands in for: {', '.join(others)}."
