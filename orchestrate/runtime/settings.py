"""The user's settings file, `$ORCHESTRATE_HOME/settings.json`."""

from pathlib import Path

import msgspec

from orchestrate.errors import UsageError
from orchestrate.formats import load_data
from orchestrate.models.catalogue import ModelFacts
from orchestrate.text import MB


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    models: dict[str, ModelFacts] = {}


def load_settings(home: Path) -> Settings:
    path = home / "settings.json"
    if not path.exists():
        return Settings()
    try:
        return msgspec.convert(load_data(path, max_bytes=MB), Settings)
    except msgspec.ValidationError as error:
        example = '{"models": {"my-model": {"input": 0.5, "output": 2}}}'
        raise UsageError(f"{path}: {error}. The file looks like this: {example}") from error
