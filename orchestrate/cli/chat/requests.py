"""The messages that `/init` and `/review` send in the user's name."""

_INIT = """Write this project's instruction file, which every agent reads before it works here.

If there is a CLAUDE.md or an AGENTS.md, improve that one and keep what is still true. Otherwise create CLAUDE.md at \
the top of the project. First read the README, the build files, the CI set-up and some of the code.

Put in what a newcomer would get wrong: how to install, build, lint, and run all tests or one; how the main parts fit \
together; and conventions that no tool enforces. Give only commands that you found here. Leave out general advice and \
lists of files, and stay under about 60 lines."""

_REVIEW = """Review {subject}. Change no file.

Read the code around each change, and run it where reading leaves a doubt. Look for defects, for tests that prove \
nothing or were loosened, and for changes that do not belong. List what you can show, the worst first, each with its \
file and line and what goes wrong. If you find nothing, say so."""

_USUAL_SUBJECT = (
    "the uncommitted changes here, with the untracked files, or if there are none, "
    "what this branch adds to the main branch"
)


def init(wishes: str) -> str:
    return f"{_INIT}\n\n{wishes}".strip()


def review(subject: str) -> str:
    if not subject:
        return _REVIEW.format(subject=_USUAL_SUBJECT)
    return f"{_REVIEW.format(subject='what I name below')}\n\n{subject}"
