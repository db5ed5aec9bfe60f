"""An agent's questions as the terminal shows them, and what a typed answer means."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from orchestrate.analysis.results import SandboxRefusal
from orchestrate.cli.output.diffs import diff_lines
from orchestrate.cli.output.terminal import plain
from orchestrate.mailbox.blocks import Block
from orchestrate.mailbox.questions import Question
from orchestrate.runs.approvals import Answer, Pending
from orchestrate.text import listing, one_line, well_formed


def question_lines(pending: Pending, number: int = 0) -> list[Text]:
    """A permission question, or of an agent's own questions the one with this index."""
    agent = plain(pending.agent, "bold")
    if block := pending.block:
        lasting = plain(f"For the run, or always, allows: {as_json(block.settings)}", "dim")
        return [  # The command comes first, so that a long one cannot push what is granted off the screen.
            Text.assemble(agent, " ran:"),
            *(plain(f"  {line}", "cyan") for line in pending.detail.split("\n")),
            plain(f"It wants to {_on_one_line(block.action)}", "bold"),
            plain(f"It asks because {pending.reason}", "dim"),
            *([lasting] if pending.may_last else []),
        ]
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
    if pending.may_last:
        return "Allow? [y]es once, for this [r]un, [a]lways in this project, [n]o: "
    always = f" [a]lways {listing(pending.always)}," if pending.always else ""
    return f"Allow? [y]es,{always} [n]o, or type why not: "


def read_answer(pending: Pending, typed: Sequence[str]) -> Answer:
    """From one line for each question. For a permission, anything but a clear yes is a no."""
    lines = [well_formed(line).strip() for line in typed]
    if pending.questions:
        return Answer(allowed=any(lines), answers=tuple(map(_chosen, pending.questions, lines)))
    (line,) = lines
    if re.fullmatch(r"r|((for )?this )?run", line.lower()) and pending.may_last:
        return Answer(allowed=True, for_run=True)
    if re.fullmatch(r"(y|yes|once|a|always)([ ,]+please)?[.!]?", line.lower()):
        return Answer(allowed=True, always=line.lower().startswith("a"))
    return Answer(allowed=False, reason="" if line.lower() in ("n", "no") else line)


def refusal_lines(refusals: Sequence[SandboxRefusal]) -> Iterator[Text]:
    """For a summary."""
    if refusals:
        yield plain(f"The sandbox refused these. To allow one, add its line to {refusals[0].settings_file}", "yellow")
    for each in refusals:
        yield plain(f"  {one_line(Block(each.kind, each.target).action, 300)}")
        yield plain(f"    {as_json(each.settings) if each.settings else 'No setting fits: put it in a script.'}", "dim")


def as_json(settings: Mapping[str, object]) -> str:
    return json.dumps(settings, ensure_ascii=False)


def _on_one_line(text: str) -> str:
    return text.replace("\n", "\\n")


def _chosen(question: Question, typed: str) -> str:
    """The labels that numbers stand for. Anything else is the user's own answer, and so is a label that is a number."""
    labels = {str(position): option.label for position, option in enumerate(question.options, 1)}
    numbers = dict.fromkeys(typed.replace(",", " ").split())
    is_choice = numbers.keys() <= labels.keys() and (question.multi_select or len(numbers) == 1)
    return ", ".join(labels[number] for number in numbers) if is_choice and typed not in labels.values() else typed
