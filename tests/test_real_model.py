"""The one test that is not scripted. It runs only when asked: pytest tests/test_real_model.py --model-url URL"""

import pytest


@pytest.mark.parametrize(("provider", "path"), [("anthropic", ""), ("openai", "/v1")])
def test_a_real_model_creates_a_file_that_passes_its_check_and_lands(user, request, provider, path):
    url = request.config.getoption("--model-url") or pytest.skip("needs --model-url")
    # A small model never ends its turn by itself, so it is told to submit. It also miscopies long paths.
    subject = (
        'Make two calls. First call Write with {"file_path": "hello.txt", "content": "hello"}. '
        "Then call TaskUpdate with status completed."
    )
    server = ("--provider", provider, "--base-url", url + path)
    model = (*server, "--model", request.config.getoption("--model-name"), "--idle-timeout", 900)
    small = ("--tools", "Write,TaskUpdate", "--system-prompt", "You do the task with the tools.", "--max-turns", 4)
    check = ("--verify", "grep -i hello hello.txt", "--allow-failing-base")

    ran = user.run([{"id": "hello", "subject": subject}], *model, *small, *check)

    assert ran.tasks["hello"]["verified"]
    assert "hello.txt" in user.landed(ran)
    assert user.server.requests == []
