"""The built-in models, one module or package each."""

from catchfm.base.telemetry import turn_off_hub_telemetry

turn_off_hub_telemetry()  # before any plugin can import transformers
