"""OpenAI's two protocols: chat completions and the Responses API. Start at `provider.py`."""
