"""The run's questions for the user, as menus: permissions, plans, an agent's own questions, and trust."""

from rich.text import Text

from orchestrate.cli.chat.frame import Chose, Menu, Option
from orchestrate.cli.chat.markdown import Markdown
from orchestrate.cli.chat.page import Hanging
from orchestrate.cli.chat.view import View
from orchestrate.cli.output.questions import question_lines, read_answer
from orchestrate.cli.output.terminal import plain
from orchestrate.config.names import MAIN, RUNTIME
from orchestrate.config.trust import Offer
from orchestrate.control.chat import ChatControls
from orchestrate.runs.approvals import Answer, Pending
from orchestrate.text import one_line


async def ask(view: View, controls: ChatControls, pending: Pending) -> Answer:
    if pending.questions:
        return await _ask_questions(view, controls, pending)
    if pending.tool == "ExitPlanMode":
        return await _ask_about_plan(view, controls, pending)
    replies = {"yes": "Yes", "always": f"Yes, and until I leave allow {', '.join(pending.always)}", "no": "No"}
    if not pending.always:
        del replies["always"]
    if pending.may_last:
        replies = {"yes": "Yes, once", "run": "Yes, in this chat", "always": "Always, in this project", "no": "No"}
    menu = Menu("Allow this?", tuple(map(Option, replies.values())), "Or type what to do instead", is_unbidden=True)
    choice = await view.choose(menu, question_lines(pending))
    await _interrupt_if_backed_out(controls, pending, choice)
    return read_answer(pending, [list(replies)[choice.options[0]] if choice.options else choice.words])


async def ask_about_trust(view: View, offer: Offer, was_trusted: bool) -> bool:
    since = " They have changed since you trusted it." if was_trusted else ""
    subject = [plain(f"{offer.project} has settings of its own.{since} They would:")]
    subject += [plain(f"  {item}", "cyan") for item in offer.items]
    menu = Menu("Trust them?", (Option("Yes"), Option("No, go on without them")), is_unbidden=True, selected=1)
    return (await view.choose(menu, subject)).options == (0,)


async def ask_about_no_sandbox(view: View, why: str) -> bool:
    menu = Menu("Go on without one?", (Option("Yes"), Option("No, leave")), is_unbidden=True, selected=1)
    return (await view.choose(menu, [plain(line) for line in why.split("\n")])).options == (0,)


async def _ask_about_plan(view: View, controls: ChatControls, pending: Pending) -> Answer:
    is_mains = pending.agent == MAIN
    title = plain("The plan" if is_mains else f"The plan of {pending.agent}", "bold cyan")
    view.add(Text(), Hanging("● ", title, "cyan"), Text(), Hanging("  ", Markdown(pending.detail)))
    yes, yes_to_edits, no = Option("Yes"), Option("Yes, and accept its edits without asking"), Option("No, plan on")
    options = (yes, yes_to_edits, no) if is_mains else (yes, no)
    choice = await view.choose(Menu("Carry out this plan?", options, "Or type what to change", is_unbidden=True))
    await _interrupt_if_backed_out(controls, pending, choice)
    if not choice.options:
        return read_answer(pending, [choice.words])
    if (chosen := options[choice.options[0]]) is yes_to_edits:
        await controls.set_mode("acceptEdits")
    return Answer(allowed=chosen is not no)


async def _ask_questions(view: View, controls: ChatControls, pending: Pending) -> Answer:
    answers = []
    for number, question in enumerate(pending.questions):
        options = tuple(Option(one_line(each.label), one_line(each.description, 300)) for each in question.options)
        title = ("Choose any" if question.multi_select else "Choose one") if options else "Your answer"
        hint, lines = "Or type your own answer" if options else "Type it", question_lines(pending, number)
        menu = Menu(title, options, hint, question.multi_select, is_unbidden=not number)
        choice = await view.choose(menu, lines[: len(lines) - len(options)])
        if await _interrupt_if_backed_out(controls, pending, choice):
            return Answer(allowed=False)
        answers.append(choice.words or ", ".join(question.options[each].label for each in choice.options))
    return Answer(allowed=True, answers=tuple(answers))


async def _interrupt_if_backed_out(controls: ChatControls, pending: Pending, choice: Chose) -> bool:
    """Esc means "stop" everywhere. A background agent's question is no reason to stop the main one, though."""
    has_backed_out = not (choice.options or choice.words)
    if has_backed_out and pending.agent != RUNTIME and await controls.is_part_of_turn(pending.agent):
        await controls.interrupt()
    return has_backed_out
