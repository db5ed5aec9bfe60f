"""`orchestrate completion` prints a shell's script, which calls `orchestrate complete`."""

from typing import Annotated, Literal, cast

import typer

from orchestrate.cli.arguments.completion import candidates
from orchestrate.text import packaged_text

_A_FILE_COMES_NEXT = 3


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish"], typer.Argument(metavar="SHELL", help="bash, zsh or fish.")],
) -> None:
    """Print the script with which Tab completes commands, options, runs, agents, tasks and models.

    It changes no file. To turn completion on, add the example for your shell to the file that it names.

    Examples:
      eval "$(orchestrate completion bash)"  # in ~/.bashrc
      eval "$(orchestrate completion zsh)"   # in ~/.zshrc
      orchestrate completion fish | source   # in ~/.config/fish/config.fish
    """
    typer.echo(packaged_text("orchestrate.cli", f"shells/orchestrate.{shell}"))


def complete(ctx: typer.Context, words: list[str]) -> None:
    if (found := candidates(cast(typer.Context, ctx.find_root()), words[:-1], words[-1])) is None:
        raise typer.Exit(_A_FILE_COMES_NEXT)
    typer.echo("".join(f"{value}\t{meaning}\n" for value, meaning in found), nl=False)
