"""How to compute, apart from what: pure functions from sizes and a machine to plans and schedules."""
