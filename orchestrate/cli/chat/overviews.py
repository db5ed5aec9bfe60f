"""The slash commands that only show something."""

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from orchestrate.analysis.mcp_status import latest_statuses
from orchestrate.analysis.results import AgentResult
from orchestrate.cli.chat import calls
from orchestrate.cli.chat.execution import ChatExecution
from orchestrate.cli.output.terminal import cell, money, plain, state_label, task_label
from orchestrate.cli.watch.scene import Scene
from orchestrate.config.names import MAIN
from orchestrate.runs.advice import with_store_flag
from orchestrate.text import listing, one_line, plural

_BAR_CELLS = 30
_RULE_STYLES = {"deny": "red", "ask": "yellow", "allow": "green"}


def table(*rows: tuple[str | Text, ...], right: tuple[int, ...] = ()) -> Table:
    columns = (Column(justify="right" if n in right else "left", overflow="fold") for n in range(len(rows[0])))
    grid = Table.grid(*columns, padding=(0, 2))
    for row in rows:
        grid.add_row(*(plain(each) if isinstance(each, str) else each for each in row))
    return grid


async def context(execution: ChatExecution, _arguments: str) -> None:
    use = (await execution.look()).context
    filled = min(_BAR_CELLS, round(_BAR_CELLS * use.used / use.window))
    bar = Text.assemble(("█" * filled, "cyan"), ("░" * (_BAR_CELLS - filled), "dim"))
    parts = {"System prompt": use.system, "Tools": use.tools, "Messages": use.messages, "Free": use.free}
    execution.view.tell(
        bar.append(f"  {use.used:,} of {use.window:,} tokens"),
        table(*((name, f"{size:,}", f"{size / use.window:.0%}") for name, size in parts.items()), right=(1, 2)),
        f"At {use.compacts_at:,} it is compacted. /compact does that now, and /clear starts afresh.",
    )


async def cost(execution: ChatExecution, _arguments: str) -> None:
    scene = (await execution.look()).scene
    spending, budget = scene.spending, scene.record.options.hard_budget
    parts: list[RenderableType] = [
        plain(money(spending.total.cost_usd) + (f" of a budget of {money(budget)}" if budget else " so far"), "bold")
    ]
    totals = [*spending.by_model.items(), *(spending.by_agent.items() if len(spending.by_agent) > 1 else ())]
    rows = [
        (name, money(total.cost_usd), f"{total.usage.prompt_tokens:,}", f"{total.usage.cache_read_input_tokens:,}",
         f"{total.usage.output_tokens:,}")
        for name, total in totals
    ]  # fmt: skip
    if rows:
        header = tuple(plain(name, "dim") for name in ("", "cost", "tokens in", "from cache", "out"))
        parts.append(table(header, *rows, right=(1, 2, 3, 4)))
    execution.view.tell(*parts)


async def agents(execution: ChatExecution, _arguments: str) -> None:
    scene, definitions = (await execution.look()).scene, (await execution.store.definitions.read()).by_name
    others = [agent for agent in scene.agents if agent.name != MAIN]
    execution.view.tell(_agent_table(scene, others) if others else "No other agent has been started.")
    if definitions:
        rows = ((cell(name, "bold"), cell(one_line(each.description, 70), "dim")) for name, each in definitions.items())
        execution.view.tell("The kinds that can be asked for:", table(*rows))


async def tasks(execution: ChatExecution, _arguments: str) -> None:
    scene = (await execution.look()).scene
    board, has_branch = scene.board, bool(scene.record.branch)
    rows = []
    for task in board.tasks.values():
        blockers = board.open_blockers(task)
        aside = f"after {listing(blockers, 3)}" if blockers else task.owner
        rows.append(
            (
                cell(task.id, "bold"),
                task_label(task.status, has_branch=has_branch),
                cell(task.subject),
                cell(aside, "dim"),
            )
        )
    if todos := await execution.controls.todo_list():
        execution.view.tell(*calls.todo_lines(todos))
    if rows or not todos:
        execution.view.tell(table(*rows) if rows else "There are no tasks, and no todo list.")


async def team(execution: ChatExecution, _arguments: str) -> None:
    scene = (await execution.look()).scene
    if not scene.record.team:
        execution.view.tell('There is no team. Ask for one, such as: "Have a team of three port these modules".')
        return
    landed = f"{scene.board.counts['completed']:,} of {len(scene.board.tasks):,} tasks done"
    teammates = [agent for agent in scene.agents if agent.kind == "teammate"]
    execution.view.tell(
        plain(f"Team {scene.record.team}: {landed}, landing on {scene.record.branch}", "bold"),
        _agent_table(scene, teammates) if teammates else "It has no teammates yet.",
        with_store_flag(f"To follow it from another terminal: orchestrate watch {execution.store.id}"),
    )


async def permissions(execution: ChatExecution, _arguments: str) -> None:
    policy, grants = await execution.store.policy.read(), await execution.store.grants.read()
    rules = sorted((*policy.rules, *grants.rules), key=lambda rule: list(_RULE_STYLES).index(rule.behaviour))
    rows = [
        (plain(each.behaviour, _RULE_STYLES[each.behaviour]), each.text, plain(each.source, "dim")) for each in rules
    ]
    rows += [
        (plain("allow", _RULE_STYLES["allow"]), each.action, plain("your answer", "dim")) for each in grants.allowed
    ]
    sandbox = "on." if policy.is_sandboxed else f"off: {policy.no_sandbox_because}"
    execution.view.tell(
        plain(f"The mode is {(await execution.look()).settings.mode}. The sandbox is {sandbox}"),
        table(*rows) if rows else "There are no rules.",
        "Rules go in .orchestrate/settings.json. To try one: orchestrate permissions explain 'Bash(git push)'",
    )


async def mcp(execution: ChatExecution, _arguments: str) -> None:
    rows = []
    for each in await latest_statuses(execution.store):
        offer = f"{plural(each.tools, 'tool')}, {plural(each.prompts, 'prompt')}" if each.status == "connected" else ""
        rows.append((cell(each.server, "bold"), state_label(each.status), each.problem or offer))
    execution.view.tell(table(*rows) if rows else "There are no MCP servers. They go in .mcp.json.")


def _agent_table(scene: Scene, shown: list[AgentResult]) -> Table:
    def row(agent: AgentResult) -> tuple[str | Text, ...]:
        doing = scene.activity.doing.get(agent.name) if agent.state == "working" else None
        about = ": ".join(filter(None, (agent.task, one_line(doing.text, 50) if doing else None)))
        kind = plain(agent.role or agent.kind, "dim")
        return cell(agent.name, "bold"), kind, state_label(agent.state), money(agent.cost_usd), about

    return table(*map(row, shown))
