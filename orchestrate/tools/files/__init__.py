"""The tools that read, write and search files."""

from orchestrate.tools.contract import AnyTool
from orchestrate.tools.files.edit import EDIT
from orchestrate.tools.files.glob import GLOB
from orchestrate.tools.files.grep import GREP
from orchestrate.tools.files.notebook_edit import NOTEBOOK_EDIT
from orchestrate.tools.files.read import READ
from orchestrate.tools.files.write import WRITE

FILE_TOOLS: tuple[AnyTool, ...] = (READ, WRITE, EDIT, NOTEBOOK_EDIT, GLOB, GREP)
