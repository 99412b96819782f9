import runpy
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent


def test_the_rule_table_is_current():
    script = runpy.run_path(ROOT / "docs" / "update_rules.py")
    verdicts = script["recorded_verdicts"]()  # CI proves them again
    assert script["PAGE"].read_text("utf-8") == script["page"](verdicts), "run python docs/update_rules.py"
    assert set(verdicts.values()) == {"proved", "bounded", "tested"}
    assert list(verdicts.values()).count("tested") <= 0.2 * len(verdicts)


def test_the_example_applies_its_rule_and_its_pass(capsys):
    runpy.run_path(ROOT / "examples" / "custom_rule.py", run_name="__main__")
    output = capsys.readouterr().out
    assert "rule double_the_angle, at %" in output and "rule drop-needless-rounding, at %again" in output
    assert float(output.split()[-1]) < 1e-5
