import io
import random

import PIL.Image

from orchestrate.agents.attachments import admitted, surplus
from orchestrate.agents.window import Window
from orchestrate.models.catalogue import Abilities
from orchestrate.models.messages import Base64, Document, Image, Text, ToolResult
from orchestrate.testing import Failure
from tests.support.media import pdf, picture
from tests.support.scripts import read, steps


def test_images_and_pdfs_reach_the_model_cost_what_they_show_and_are_placeholders_to_people(user):
    PIL.Image.frombytes("RGB", (500, 500), random.Random(0).randbytes(750_000)).save(noise := io.BytesIO(), "PNG")
    (user.repo / "a.png").write_bytes(noise.getvalue())
    (user.repo / "a.pdf").write_bytes(pdf("one", "two"))

    # By its base64, the image alone would fill this window several times, and need a reservation of $2.50.
    user.execute(steps([read("a.png"), read("a.pdf")], read("a.png")), "--budget", "0.2", "--context-window", "50000")

    assert [each["type"] for each in user.server.requests[-1].attachments] == ["image", "document", "image"]
    assert len(user.server.requests) == 3
    assert user.server.requests[-1].usage["cache_read_input_tokens"] > 3_000
    logs = user("logs", "--full").out
    assert "[Image, 500x500]" in logs
    assert "[PDF, 2 pages]" in logs
    assert len(logs) < 20_000


def test_the_oldest_give_way_before_a_request_holds_too_many(user):
    (user.repo / "a.png").write_bytes(picture())
    (user.repo / "a.pdf").write_bytes(pdf(*"abcdefghij"))

    user.execute(steps(*[[read("a.pdf")] * 4] * 2, [read("a.png")] * 51), "--model", "claude-haiku-4-5")

    *_, before, last = user.server.requests
    assert (len(before.attachments), len(last.attachments)) == (8, 50)
    assert "[PDF, 10 pages] It was removed" in last.text
    assert "no room" in last.results[-1].text


def test_a_refused_image_does_not_end_the_conversation(user):
    (user.repo / "a.png").write_bytes(picture())
    script = steps(read("a.png"))

    ran = user.execute(lambda request: Failure(400, "Unsupported content") if request.attachments else script(request))
    user.execute(steps(), "--resume", ran.json["run_id"])

    assert "the service refused" in user.server.requests[-1].text
    assert not user.server.requests[-1].attachments


def test_text_stands_in_for_what_the_model_or_its_window_cannot_take():
    image, document = Image(Base64("image/png", "A" * 10**6), 100, 100), Document(Base64("", ""), 20, "Its words")
    result, large = ToolResult("a", (Text("See:"), image, document)), Window(200_000, 8_000)

    blind = admitted(result, [], Abilities(images=False, documents=False), large)
    cramped = admitted(result, [], Abilities(), Window(32_000, 8_000))

    assert admitted(result, [], Abilities(), large) == result
    assert "left out, because this model cannot take it" in blind.content
    assert blind.content.endswith("Its words")
    assert cramped.attachments == (image,)
    assert cramped.text.endswith("Its words")
    assert (surplus([image] * 18), surplus([image] * 19)) == (0, 7)
