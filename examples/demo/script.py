"""The scripted model of `orchestrate demo`.

It starts from project/, and writes the files under work/<task>/. Everything else in the demo is the real product.
"""

import re
import threading
from pathlib import Path

from orchestrate.testing import Reply, ToolCall

GOAL = "Give tally a total and a by-month report, for expenses as banks export them."
WORK = Path(__file__).parent / "work"
PACE = 0.35  # Seconds per reply, so that there is something to watch.

REGISTRY = "tally/commands.py"
LEDGER = "tally/ledger.py"
PLAN = [
    ("ledger", "Read expenses from CSV", [], "Add `read_entries(path)` and `parse_amount(text)` to tally/ledger.py."),
    ("total", "Add the total report", ["ledger"], "Add `report(path)` in tally/total.py, and register it."),
    ("months", "Add the by-month report", ["ledger"], "Add `report(path)` in tally/months.py, and register it."),
    ("amounts", "Accept amounts as banks write them", ["ledger"], "`1,150.00` and `(12.50)` must parse."),
    ("guide", "Write the usage guide", ["total", "months", "amounts"], "Describe both reports in USAGE.md."),
]

# The two reports edit the same line. Neither goes on until both have started, so they always conflict.
both_reports_started = threading.Barrier(2)


def script(request):
    found = re.search(r"Your task \(id (\w+)\)", request.prompt)
    text, *calls = teammate(found[1], request) if found else lead(request)
    return Reply(text, *calls, delay=PACE)


def reviewer(request):
    if "(id guide)" in request.prompt and "tally months" not in request.prompt:
        verdict = {"approve": False, "findings": ['The task says "both reports", and USAGE.md lacks `months`.']}
        return Reply("", ToolCall("Verdict", verdict), delay=PACE)
    if "meets the user's goal" in request.prompt and request.turn == 0:
        return Reply("", ToolCall("Bash", {"command": "python3 -m tally months expenses.csv"}), delay=PACE)
    return Reply("", ToolCall("Verdict", {"approve": True}), delay=PACE)


def lead(request):
    tasks = [
        ToolCall("TaskCreate", {"id": name, "subject": subject, "blockedBy": blockers, "description": description})
        for name, subject, blockers, description in PLAN
    ]
    return [
        ["", ToolCall("Glob", {"pattern": "**/*"}), read(REGISTRY)],
        ["The reader comes first, since everything else uses it.", *tasks],
        ["Five tasks are on the board."],
        ["tally now has `total` and `months` reports, and reads bank-style amounts."],
    ][request.turn]


def teammate(task, request):
    files = sorted(path for path in (WORK / task).rglob("*.*") if "__pycache__" not in path.parts)
    writes = [write(str(path.relative_to(WORK / task)), path.read_text()) for path in files]
    if task in ("total", "months"):
        if request.turn == 0:
            both_reports_started.wait(timeout=60)
        return report_steps(task, writes, request)[request.turn]
    if task == "guide":
        return guide_steps(files[0].read_text())[request.turn]
    if task == "amounts":
        return amounts_steps(writes)[request.turn]
    return [["", *writes], [f"Added {', '.join(call.input['file_path'] for call in writes)}."]][request.turn]


def report_steps(task, writes, request):
    shown = re.sub(r"(?m)^ *\d+\t", "", request.latest)
    conflict = re.search(r"(?s)<{7} .*>{7} \w+", shown)
    return [
        ["", read(LEDGER), read(REGISTRY)],
        ["", *writes, edit(REGISTRY, "COMMANDS = []", f'COMMANDS = ["{task}"]')],
        [f"Added the `{task}` report."],
        # Only the one that lands second gets this far.
        ["", read(REGISTRY)],
        [
            "Both reports belong in the list.",
            edit(REGISTRY, conflict and conflict[0], 'COMMANDS = ["months", "total"]'),
        ],
        [f"Added the `{task}` report, beside the other one."],
    ]


def amounts_steps(writes):
    half_right = 'return Decimal(text.replace(",", ""))'
    right = 'return Decimal(text.replace(",", "").replace("(", "-").replace(")", ""))'
    return [
        ["", read(LEDGER)],
        ["", *writes, edit(LEDGER, "return Decimal(text)", half_right)],
        ["Amounts now parse as banks write them."],
        # The merge queue's check disagrees.
        ["I forgot the brackets.", edit(LEDGER, half_right, right)],
        ["`parse_amount` accepts thousands separators, and brackets for refunds."],
    ]


def guide_steps(guide):
    return [
        ["", write("USAGE.md", re.sub(r".*tally months.*\n", "", guide))],
        ["USAGE.md describes the reports."],
        # The reviewer disagrees.
        ["I left out `months`.", write("USAGE.md", guide)],
        ["USAGE.md describes both reports."],
    ]


def read(path):
    return ToolCall("Read", {"file_path": path})


def write(path, content):
    return ToolCall("Write", {"file_path": path, "content": content})


def edit(path, old, new):
    return ToolCall("Edit", {"file_path": path, "old_string": old, "new_string": new})
