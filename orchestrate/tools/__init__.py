"""The tool contract, the executor, and the file and shell tools."""
