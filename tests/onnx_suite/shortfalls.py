"""Why cases of the backend suite are not passed.

As a program it writes docs/onnx-suite.md, and refused.txt: the only cases that may be refused.
"""

import collections
import re
import textwrap
from pathlib import Path

import backend_suite
import onnx
import onnx_models
from backend_suite import DISPUTED, RANDOM, ROUNDING

REFUSED = Path(__file__).with_name("refused.txt")

DIFFERENCES = {
    ROUNDING: "Rounding: an expected value is so near 0 that one or two roundings of the values "
    "around it are over the case's tolerance. The tests hold these to that much",
    RANDOM: "The expected values are one draw of NumPy's generator",
    DISPUTED: "ONNX Runtime differs from the expected values too, and the tests hold MiniTVM to it",
}
# By the message.
REFUSALS = {
    r"ImageDecoder": "Decoding images inside a model is not supported",
    r"DequantizePacked": "GGUF's block formats are not supported",
}


def known_reason(name: str, outcome: str, message: str) -> str | None:
    if outcome == "differs":
        return next((why for key, why in DIFFERENCES.items() if re.fullmatch(key, name)), None)
    return next((why for key, why in REFUSALS.items() if re.search(key, message)), None)


def page(outcomes: dict[str, tuple[str, str]]) -> str:
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    names = collections.defaultdict(list)
    for case in backend_suite.cases():
        outcome, message = outcomes[case.name]
        if outcome == "passed" and re.fullmatch(RANDOM, case.name):
            outcome = "differs"  # it matched by luck
        counts[case.kind][outcome] += 1
        if outcome != "passed":
            reason = known_reason(case.name, outcome, message) or " ".join(message.split())
            names[outcome, reason].append(f"`{case.name}`")
    lines = [
        "# ONNX's backend suite\n",
        f"The cases of `onnx` {onnx.__version__}, each compiled and run through",
        "`minitvm.onnx_backend` and judged by the suite's own tolerances. `make onnx-suite` writes",
        "this page.\n",
        "| Kind | Cases | Passed | Refused | Differ |\n|---|---|---|---|---|",
    ]
    for kind, count in counts.items():
        passed = f"{count['passed']} ({count['passed'] / count.total():.1%})"
        lines.append(
            f"| {kind} | {count.total()} | {passed} | {count['refused']} | {count['differs']} |"
        )
    for outcome, title in (("refused", "Refused"), ("differs", "Differ")):
        lines.append(f"\n## {title}")
        for (each, reason), cases in names.items():
            if each == outcome:
                paragraph = f"**{reason}** ({len(cases)}): {', '.join(cases)}"
                lines.append("\n" + textwrap.fill(paragraph, 120, break_on_hyphens=False))
    return "\n".join(lines) + "\n"


def main() -> None:
    outcomes = {case.name: backend_suite.outcome(case) for case in backend_suite.cases()}
    (onnx_models.ROOT / "docs/onnx-suite.md").write_text(page(outcomes))
    refused = [name for name, (outcome, _) in outcomes.items() if outcome == "refused"]
    REFUSED.write_text("".join(f"{name}\n" for name in refused))


if __name__ == "__main__":
    main()
