"""An agent's questions as the terminal shows them, and what a typed answer means."""

import re
from collections.abc import Sequence

from rich.text import Text

from orchestrate.cli.output.diffs import diff_lines
from orchestrate.cli.output.terminal import plain
from orchestrate.mailbox.questions import Question
from orchestrate.runs.approvals import Answer, Pending
from orchestrate.text import listing, one_line, well_formed


def question_lines(pending: Pending, number: int = 0) -> list[Text]:
    """A permission question, or of an agent's own questions the one with this index."""
    agent = plain(pending.agent, "bold")
    if not pending.questions:
        return [
            Text.assemble(agent, " wants to use ", plain(pending.tool, "bold"), ":"),
            *(plain(f"  {line}", "cyan") for line in pending.detail.split("\n")),
            *(Text("  ") + line for line in diff_lines(pending.preview)),
            plain(f"It asks because {pending.reason}", "dim"),
        ]
    question, count = pending.questions[number], len(pending.questions)
    place = f" ({number + 1} of {count})" if count > 1 else ""
    lines = [Text.assemble(agent, f" asks{place}: ", plain(one_line(question.header), "bold"))]
    lines += [plain(f"  {line}", "cyan") for line in question.question.split("\n")]
    for position, option in enumerate(question.options, 1):
        about = plain(f"  {one_line(option.description, 1000)}".rstrip(), "dim")
        lines.append(Text.assemble(f"  {position}. ", plain(one_line(option.label), "bold"), about))
    return lines


def question_prompt(pending: Pending, number: int = 0) -> str:
    if pending.questions and not pending.questions[number].options:
        return "Type your answer: "
    if pending.questions:
        choice = "numbers, such as 1,2" if pending.questions[number].multi_select else "a number"
        return f"Type {choice}, or your own answer: "
    always = f" [a]lways {listing(pending.always)}," if pending.always else ""
    return f"Allow? [y]es,{always} [n]o, or type why not: "


def read_answer(pending: Pending, typed: Sequence[str]) -> Answer:
    """From one line for each question. For a permission, anything but a clear yes is a no."""
    lines = [well_formed(line).strip() for line in typed]
    if pending.questions:
        return Answer(allowed=any(lines), answers=tuple(map(_chosen, pending.questions, lines)))
    (line,) = lines
    if re.fullmatch(r"(y|yes|a|always)([ ,]+please)?[.!]?", line.lower()):
        return Answer(allowed=True, always=line.lower().startswith("a"))
    return Answer(allowed=False, reason="" if line.lower() in ("n", "no") else line)


def _chosen(question: Question, typed: str) -> str:
    """The labels that numbers stand for. Anything else is the user's own answer, and so is a label that is a number."""
    labels = {str(position): option.label for position, option in enumerate(question.options, 1)}
    numbers = dict.fromkeys(typed.replace(",", " ").split())
    is_choice = numbers.keys() <= labels.keys() and (question.multi_select or len(numbers) == 1)
    return ", ".join(labels[number] for number in numbers) if is_choice and typed not in labels.values() else typed
