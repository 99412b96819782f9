"""What is read of the host."""

import sys
from dataclasses import replace

import pytest

from nnopt.core import target
from nnopt.core.system import calls
from nnopt.core.target import PRESETS, target_named

KIB = 1024


def host_with(caches, monkeypatch):
    monkeypatch.setattr(target, "cache_bytes", caches.get)
    return target._host.__wrapped__()


def test_the_host_has_the_caches_that_the_system_reports(monkeypatch):
    host = host_with({1: 80 * KIB, 2: 3072 * KIB}, monkeypatch)
    assert host == replace(target_named(), l1_bytes=80 * KIB, l2_bytes=3072 * KIB)


def test_caches_that_are_unknown_or_absurd_are_replaced(monkeypatch):
    unknown, absurd = host_with({}, monkeypatch), host_with({1: 64, 2: 64}, monkeypatch)
    assert (unknown.l1_bytes, unknown.l2_bytes) in {(row.l1_bytes, row.l2_bytes) for row in PRESETS.values()}
    assert (absurd.l1_bytes, absurd.l2_bytes) == (16 * KIB, 256 * KIB)


@pytest.mark.skipif(sys.platform != "linux", reason="these are files of Linux")
def test_linux_lists_them_among_other_caches(tmp_path, monkeypatch):
    from nnopt.core.system import posix

    caches = [(1, "Instruction", "32K"), (1, "Data", "48K"), (2, "Unified", "2048K"), (3, "Unified", "")]
    for number, values in enumerate(caches):
        (folder := tmp_path / f"index{number}").mkdir()
        for name, value in zip(["level", "type", "size"], values):
            (folder / name).write_text(f"{value}\n")
    monkeypatch.setattr(posix, "_CACHES", tmp_path)
    assert [calls.cache_bytes(level) for level in (1, 2, 3, 4)] == [48 * KIB, 2048 * KIB, None, None]


def test_this_system_gives_a_plausible_answer_or_none():
    for level in 1, 2:
        assert (size := calls.cache_bytes(level)) is None or (size % KIB == 0 and KIB <= size <= 256 * KIB * KIB)


@pytest.mark.parametrize("name", PRESETS)
def test_a_cpu_with_the_features_of_a_preset_gets_its_machine(name):
    assert target._row_for(replace(PRESETS[name], features=f"{PRESETS[name].features},+other")) == PRESETS[name]
