"""The table of options in the docs. To write it anew: python -m tests.support.option_table"""

import re
from pathlib import Path

from orchestrate.config.options import ALL, GROUPS, JOB_DEFAULTS, OPTIONS, Options, Trust, flag_of

PAGE = Path(__file__).parents[2] / "docs/reference/options.md"
_REGION = re.compile(r"(?s)(?<=<!-- options:start -->\n).*(?=<!-- options:end -->)")
_FUNCTIONS = {"open_agent", "open_run"}
_TRUST = {
    Trust.NEVER: "",
    Trust.ALWAYS: " (needs trust)",
    Trust.TO_RAISE: " (needs trust to raise it)",
    Trust.FOR_OTHER_PROVIDER: " (needs trust to name another provider)",
    Trust.FOR_REMOTE: " (needs trust for `remote`)",
}


def option_table():
    lines = [f"Unless its row says otherwise, an option is taken by {_listed(ALL)}."]
    for group in GROUPS:
        lines += [
            "",
            f"### {group}",
            "",
            "| Option | Meaning | Default | Setting | Taken by |",
            "|---|---|---|---|---|",
        ]
        lines += [
            _row(name, each) for name, each in OPTIONS.items() if each.group == group and each.commands - _FUNCTIONS
        ]
    return "\n".join(lines) + "\n"


def with_table(page):
    return _REGION.sub(lambda _: option_table(), page)


def _row(name, option):
    flag = " ".join(filter(None, [option.short and f"{option.short},", flag_of(name), option.value]))
    meaning = option.help + (f" In Python: `{option.keyword}`." if option.keyword else "")
    meaning += " It cannot change on resuming." if option.on_resume == "fixed" else ""
    default = str(option.default_text or getattr(Options(), name) or "").removesuffix(".0").replace("<", r"\<")
    default += f"; {JOB_DEFAULTS[name]} in `exec` and `chat`" if name in JOB_DEFAULTS else ""
    key = option.key or re.sub(r"_(.)", lambda letter: letter[1].upper(), name)
    setting = f"`{key}`{_TRUST[option.setting]}" if option.setting else ""
    missing, more = ALL - option.commands, option.commands - ALL
    differences = [("Only", option.commands)] if len(missing) >= len(ALL) / 2 else [("Not", missing), ("Also", more)]
    commands = " ".join(f"{word} {_listed(names)}." for word, names in differences if names)
    return f"| `{flag}` | {meaning} | {default} | {setting} | {commands} |"


def _listed(commands):
    return ", ".join(f"`{each}`" for each in sorted(commands, key=lambda each: (each in _FUNCTIONS, each)))


if __name__ == "__main__":
    PAGE.write_text(with_table(PAGE.read_text()))
