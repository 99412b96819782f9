"""The optimizer's presets and the lowering passes, as flat lists."""
