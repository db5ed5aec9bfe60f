"""What follows from the one declaration of each option."""

from orchestrate.cli.app import load
from orchestrate.config.options import OPTIONS, flag_of
from tests.support.option_table import PAGE, option_table


def test_the_table_in_the_docs_is_that_of_the_declarations():
    assert f"<!-- options:start -->\n{option_table()}<!-- options:end -->" in PAGE.read_text(), (
        "Run: python -m tests.support.option_table"
    )


def test_each_command_that_a_declaration_names_has_the_flag():
    for name, option in OPTIONS.items():
        for path in option.commands - {"open_agent", "open_run"}:
            first, *rest = path.split()
            command = load(first).commands[rest[0]] if rest else load(first)
            assert any(flag_of(name) in each.opts for each in command.params), (name, path)
