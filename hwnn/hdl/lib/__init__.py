"""Building blocks of the cores: stages, control logic, value ranges, compiled circuits and memories."""
