"""How the summary, the report and the comparison name and print each metric."""

from collections.abc import Mapping
from math import floor, log10
from typing import Any

NOT_COMPUTABLE = "n/a"
SIMULATED = "The data are simulated, so these figures are not clinical evidence."
SERIES = {"held_out": "Model", "demographics": "Age, sex, visits", "ceiling": "True risk"}
MAIN = ("auroc", "auprc", "sensitivity", "specificity", "ppv", "npv")

# Each metric's name, and the format of its values.
METRICS = {
    "auroc": ("AUROC", ".3f"),
    "auprc": ("Average precision", ".3f"),
    "sensitivity": ("Sensitivity", ".1%"),
    "specificity": ("Specificity", ".2%"),
    "ppv": ("PPV", ".1%"),
    "npv": ("NPV", ".2%"),
    "ppv_at_prevalence": ("PPV at the given prevalence", ".2%"),
    "npv_at_prevalence": ("NPV at the given prevalence", ".3%"),
    "sensitivity_at_specificity": ("Sensitivity off the ROC curve", ".1%"),
    "prevalence": ("Prevalence", ".2%"),
    "flagged_share": ("Share flagged", ".2%"),
    "relative_risk": ("Relative risk when flagged", ".1f"),
    "relative_risk_top": ("Relative risk in the top 0.1%", ".1f"),
    "number_needed_to_screen": ("Flags per case found", ".1f"),
    "net_benefit": ("Net benefit", ".5f"),
    "brier": ("Brier score", ".5f"),
    "calibration_slope": ("Calibration slope", ".2f"),
    "calibration_intercept": ("Calibration intercept", ".2f"),
    "observed_to_expected": ("Observed / expected", ".2f"),
    "accuracy": ("Accuracy", ".2%"),
    "macro_precision": ("Macro precision", ".3f"),
    "macro_recall": ("Macro recall", ".3f"),
    "macro_f1": ("Macro F1", ".3f"),
    "accuracy_at_half": ("Accuracy at 0.5", ".2%"),
    "macro_precision_at_half": ("Macro precision at 0.5", ".3f"),
    "macro_recall_at_half": ("Macro recall at 0.5", ".3f"),
    "macro_f1_at_half": ("Macro F1 at 0.5", ".3f"),
}
HORIZON_METRICS = {
    "incidence": ("Share diagnosed", ".2%"),
    "auroc": METRICS["auroc"],
    "auprc": METRICS["auprc"],
    "expected_to_observed": ("Expected / observed", ".2f"),
}
_COUNTS = {"found": ("Cases found", ".0f")}
# These keep two significant digits.
_SMALL_WHEN_RARE = ("auprc", "ppv", "ppv_at_prevalence", "prevalence", "incidence", "brier")


def number(value: float | None, metric: str, sign: str = "") -> str:
    if value is None:
        return NOT_COMPUTABLE
    _, spec = (METRICS | HORIZON_METRICS | _COUNTS)[metric]
    decimals = int(spec[1:-1])
    kind = spec[-1]
    if value and not sign and metric in _SMALL_WHEN_RARE:
        decimals = max(decimals, 1 - floor(log10(abs(value) * (100 if kind == "%" else 1))))
    return format(denoised(value), f"{sign},.{decimals}{kind}")


def denoised(value: float) -> float:
    """Without the sign that rounding error gives a zero. Any real value keeps its sign, however small it prints."""
    return value if abs(value) > 1e-12 else 0.0


def interval(estimate: Mapping[str, float | None], metric: str, sign: str = "") -> str:
    """The bounds in brackets, or nothing if there are none."""
    if estimate["low"] is None and estimate["high"] is None:
        return ""
    return f"({number(estimate['low'], metric, sign)} to {number(estimate['high'], metric, sign)})".replace("%", "")


def percent(share: float) -> str:
    """To three significant digits, without an exponent."""
    digits = max(0, 2 - floor(log10(100 * share))) if share > 0 else 0
    text = f"{100 * share:z.{digits}f}"
    return f"{text.rstrip('0').rstrip('.') if digits else text}%"


def threshold_rule(metrics: Mapping[str, Any]) -> str:
    """What the threshold did where it was fixed."""
    specificity = f"{100 * metrics['target_specificity']:g}% specificity"
    if share := metrics.get("target_flagged_share"):
        return f"flagged up to {percent(share)} of the tuning patients, at {specificity}"
    return f"gave {specificity} or better on the tuning patients"


def verdict(difference: Mapping[str, float | None]) -> str:
    """Whether a paired interval shows that the model finds more."""
    if difference["low"] is None or difference["high"] is None:
        return "Too few cases to tell"
    if difference["low"] > 0:
        return "Yes"
    return "No" if difference["high"] < 0 else "Not clearly"


def more_found(result: Mapping[str, Any]) -> dict[str, Any]:
    """The gain over a comparator, as the difference of the two whole numbers that are printed beside it."""
    return result["more_found"] | {"value": round(result["found"]["model"]) - round(result["found"]["comparator"])}


def versus_sentence(result: Mapping[str, Any]) -> str:
    found = result["found"]
    more = more_found(result)
    difference = f"{number(more['value'], 'found', '+')} {interval(more, 'found', '+')}".strip()
    unscored = " Only those whom it scores are counted." if result["unscored_rows"] else ""
    return (
        f"with {result['places']:,.0f} places in 100,000, the model finds {found['model']:,.0f} cases and the "
        f"comparator {found['comparator']:,.0f}, a difference of {difference}.{unscored}"
    )


def tie_sentence(share: float) -> str:
    return f"Many people tie at the threshold, so {percent(share)} of them are flagged, drawn by a hash of their ID"


def overlap_sentence(overlap: Mapping[str, Any]) -> str:
    return (
        f"The model was fitted or calibrated on outcomes from {overlap['fitted_from']} to {overlap['fitted_to']}, and "
        f"{percent(overlap['share'])} of the test rows have outcome windows in that time. This is no test on later "
        "years: for one, train with an earlier data.end, and evaluate with data.outcomes_from after it."
    )
