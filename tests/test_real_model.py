"""The one test that is not scripted. It runs only when asked: pytest tests/test_real_model.py --model-url URL"""

import pytest


def test_a_real_model_creates_a_file_that_passes_its_check_and_lands(user, request):
    url = request.config.getoption("--model-url") or pytest.skip("needs --model-url")
    task = {"id": "hello", "subject": "Create the file hello.py with the content print('hello')"}
    model = ("--base-url", url, "--model", request.config.getoption("--model-name"), "--idle-timeout", 300)
    small = ("--tools", "Write", "--system-prompt", "You write files with the Write tool.", "--max-turns", 6)

    ran = user.run([task], *model, *small, "--verify", "python3 hello.py | grep -i hello", "--allow-failing-base")

    assert ran.tasks["hello"]["verified"]
    assert "hello.py" in user.landed(ran)
    assert user.server.requests == []
