"""Plans and schedules, made straight from sizes, types and a machine, with no IR."""

import re
from dataclasses import fields, replace
from pathlib import Path

import pytest

from nnopt.core.block_forms import BLOCK_FORMS
from nnopt.core.dtypes import F32, F64, I8, I16, I32, U8
from nnopt.core.machine import Machine
from nnopt.core.shapes import dims
from nnopt.core.target import PRESETS
from nnopt.core.ways import SEVEN_BITS, WAYS
from nnopt.lowering.nn_to_linalg.algorithms.stored_forms import FORMS
from nnopt.schedule.loops import Loops
from nnopt.schedule.plan import METHODS, Operand, Plan, Product
from nnopt.schedule.planner import plan_product, schedule_for
from nnopt.schedule.schedule import EPILOGUES, Schedule

MACHINE = Machine(vector_bytes=32, registers=16)
ROWS = dims.symbol("rows")


def matmul(m, k, n, types=(F32, F32, F32), *, weights=True, by_rows=False, **facts):
    """This is `[m, k] @ [k, n]`. The right factor lies `by_rows` if it is stored as `[n, k]`."""
    left = Operand("mk", types[0], {"m": k, "k": 1})
    strides = {"k": 1, "n": k} if by_rows else {"k": n, "n": 1}
    right = Operand("kn", types[1], strides, weights=types[1] if weights else None, **facts)
    return Product({"m": m, "k": k, "n": n}, "mn", "k", (left, right), types[2], {"m": n, "n": 1})


def grouped(groups, inputs, outputs):
    """A convolution with channels last, over 100 pixels `p` and 9 taps `t`."""
    image = Operand("ptgc", F32, {"p": groups * inputs, "t": groups * inputs, "g": inputs, "c": 1}, can_pack=False)
    extents = {"p": 100, "g": groups, "f": outputs, "t": 9, "c": inputs}
    strides = {"p": groups * outputs, "g": outputs, "f": 1}
    return Product(extents, "pgf", "tc", (image, Operand("gfct", F32, weights=F32)), F32, strides)


def only_plan(product, machine=MACHINE):
    (alternative,) = plan_product(product, machine)
    return alternative.choice


PLANS = {
    "the usual product": (matmul(240, 128, 384), "panels rows=m columns=n lanes=8 packs=true across=n panel=24"),
    "one row": (matmul(1, 256, 384), "panels columns=n lanes=8 packs=true across=n panel=64"),
    "few columns": (matmul(240, 256, 2), "dots rows=m columns=n packs=true"),
    "few rows against an input": (matmul(3, 256, 384, weights=False), "in_place rows=m columns=n most_rows=3"),
    "few rows against a table": (
        matmul(3, 256, 384, weights=False, by_rows=True),
        "dots rows=n columns=m swapped=true",
    ),
    "shared panels": (matmul(240, 256, 2, panel=16), "panels rows=m columns=n lanes=8 packs=true across=n panel=16"),
    "nothing to compute": (matmul(0, 3, 5), "loops rows=m columns=n"),
    "depthwise": (grouped(32, 1, 1), "loops rows=p packs=true across=g"),
    "narrow groups": (grouped(8, 4, 4), "panels rows=p columns=g,f lanes=4 packs=true across=g,f panel=8"),
}


@pytest.mark.parametrize("name", PLANS)
def test_fixed_sizes_get_one_plan(name):
    product, printed = PLANS[name]
    assert str(only_plan(product)) == printed


def test_a_factor_that_cannot_be_packed_is_the_left_one():
    plan = only_plan(matmul(240, 128, 384, can_pack=False))
    assert (plan.swapped, plan.rows, plan.columns) == (True, ("n",), ("m",))


def test_open_rows_get_a_list_whose_last_plan_takes_every_call():
    *few, last = plan_product(matmul(ROWS, 128, 256, weights=False), MACHINE)
    assert list(map(str, few)) == [
        "if 3 - rows > 0: in_place rows=m columns=n most_rows=2",
        "if 65 - rows > 0: in_place rows=m columns=n most_rows=64",
    ]
    assert (last.choice.method, last.margin) == ("panels", 1)


def test_a_plan_follows_the_machines_cache():
    def methods(machine):
        return [each.choice.method for each in plan_product(matmul(ROWS, 512, 512), machine)]

    assert methods(MACHINE) == ["panels"]
    assert methods(replace(MACHINE, l2_bytes=2 << 20)) == ["two_rows", "panels"]


def test_a_large_input_is_packed_a_panel_at_a_time():
    table = matmul(128, 768, 3072, weights=False, by_rows=True)
    assert str(only_plan(table)).endswith(" by_panel=true fetches_source=true")
    assert str(only_plan(matmul(128, 768, 3072, weights=False))).endswith(" by_panel=true")
    others = [matmul(128, 768, 3072), matmul(128, 64, 96, weights=False), replace(table, can_cut=False)]
    assert not any(only_plan(product).by_panel for product in others)


def test_wider_totals_have_fewer_lanes():
    assert only_plan(matmul(240, 128, 384, (F64, F64, F64))).lanes == 4


@pytest.mark.parametrize(
    ("ways", "types", "largest", "terms", "chosen"),
    [
        (["pmaddwd", "pmaddubsw"], (I16, I16, I32), None, 128, "pmaddwd"),
        (["pmaddwd", "vpdpwssd"], (I16, I16, I32), None, 128, "vpdpwssd"),
        (["pmaddwd"], (I16, I16, I32), None, 127, "fma"),
        (["pmaddubsw"], (U8, I8, I32), SEVEN_BITS, 128, "pmaddubsw"),
        (["pmaddubsw"], (U8, I8, I32), SEVEN_BITS + 1, 128, "fma"),
        (["pmaddubsw"], (U8, I8, I32), None, 128, "fma"),
        (["pmaddubsw", "vpdpbusd"], (U8, I8, I32), SEVEN_BITS, 128, "vpdpbusd"),
        (["vpdpbusd"], (I8, I8, I32), None, 128, "fma"),
        (["sdot"], (I8, I8, I32), None, 128, "sdot"),
        (["sdot"], (F32, F32, F32), None, 128, "fma"),
    ],
)
def test_the_way_is_the_cheapest_that_is_exact(ways, types, largest, terms, chosen):
    plan = only_plan(matmul(240, terms, 384, types, largest=largest), replace(MACHINE, ways=("fma", *ways)))
    assert (plan.way, plan.words) == (chosen, "" if chosen == "fma" else "k")


def scheduled(m, k, n, machine):
    """The plan and the schedule of a product with weights, whose loops are m, n and k."""
    plan, strides = only_plan(matmul(m, k, n), machine), ((k, 0, 1), (0, None, 1), (n, 1, 0))
    costs = {"cost": 1, "chain": 1, "epilogue_cost": 0}
    loops = Loops((m, n, k), 1, strides, 1, itemsize=4, narrowest=4, threads=machine.threads, **costs)
    return plan, schedule_for(plan, loops, machine, [0], [1], has_weights=True)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_tile_fits_the_registers_and_keeps_the_multipliers_busy(preset):
    machine = PRESETS[preset]
    for sizes in (240, 128, 384), (49, 2304, 512), (1000, 27, 100), (128, 64, 33):
        plan, schedule = scheduled(*sizes, machine)
        totals = schedule.height * schedule.vectors
        assert schedule.fault_for({0, 1}, {2}) is None and schedule.vectors * schedule.lanes == plan.panel
        assert machine.totals_in_flight <= totals < machine.registers - schedule.vectors


def test_only_enough_work_is_shared_between_threads():
    team = replace(MACHINE, threads=4)
    assert scheduled(512, 512, 512, team)[1].parallel
    assert not scheduled(16, 16, 16, team)[1].parallel and not scheduled(512, 512, 512, MACHINE)[1].parallel


def test_a_panel_that_does_not_fit_the_cache_passes_in_sweeps():
    assert 0 < scheduled(256, 8192, 256, MACHINE)[1].depth_block < 8192
    assert scheduled(256, 8192, 256, replace(MACHINE, l2_bytes=4 << 20))[1].depth_block == 0


def names_in(record):
    return {field.name for field in fields(record)}


DESCRIBED = {
    "A machine": names_in(Machine),
    "The ways to multiply": set(WAYS),
    "The stored forms": {*(form.name for form in FORMS), *BLOCK_FORMS},
    "A plan": {*names_in(Plan), *METHODS},
    "A schedule": {*names_in(Schedule), *EPILOGUES},
}


@pytest.mark.parametrize("heading", DESCRIBED)
def test_the_manual_has_a_row_for_every_field_and_for_no_other(heading):
    page = (Path(__file__).parents[2] / "docs/products.md").read_text("utf-8")
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    first_cells = "".join(re.findall(r"^\|([^|]*)", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == DESCRIBED[heading]
