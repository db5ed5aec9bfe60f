"""Source files in legacy encodings."""

import pytest

from orchestrate.text import read_user_file
from orchestrate.tools.contract import ToolError

CODE = "int total(int *items, int count) {\r\n    return 0;\r\n}\r\n"
SAMPLES = [
    ("cp932", "Shift-JIS", "合計金額を表示する", "エラー"),
    ("gbk", "GBK", "计算订单的总金额", "打开文件失败"),
    ("cp1251", "Windows-1251", "Вычисляет сумму заказа", "Ошибка"),
    ("euc_jp", "EUC-JP", "ユーザー名を入力してください", "終了"),
    ("cp949", "EUC-KR", "사용자 이름을 입력하세요", "오류"),
    ("cp950", "Big5", "請輸入使用者名稱", "錯誤"),
    ("cp1250", "Windows-1250", "Příliš žluťoučký kůň", "řádek"),
    ("iso8859-2", "ISO8859-2", "wartość zamówienia została obliczona", "śląsk"),
    ("iso8859-5", "ISO8859-5", "Вычисляет сумму заказа", "Ошибка"),
    ("cp1252", "Windows-1252", "déjà vu à Noël, garçon", "“Größe”"),
]


@pytest.mark.parametrize(("codec", "name", "comment", "new"), SAMPLES)
async def test_a_file_is_read_searched_and_changed_in_its_own_encoding(agent, codec, name, comment, new):
    text = f"{CODE * 50}// {comment}\r\nint last;\r\n"
    agent.put({"a.c": text.encode(codec)})
    path, said = agent.root / "a.c", f"not UTF-8. It is read and written as {name}, which is a guess"

    shown = await agent("Read", file_path="a.c")
    assert f"151\t// {comment}\n" in shown
    assert said in shown
    found = await agent("Grep", pattern=comment, output_mode="content")
    assert found == f"a.c:151:// {comment}\n\n[Not UTF-8: a.c (read as {name})]"
    assert comment in read_user_file(path, max_bytes=10_000)

    with pytest.raises(ToolError, match=f"{name}, which cannot hold '🙂'"):
        await agent("Edit", file_path="a.c", old_string="last;", new_string="last; // 🙂")
    assert said in await agent("Edit", file_path="a.c", old_string="last;", new_string=f"last; // {new}")
    assert path.read_bytes() == text.replace("last;", f"last; // {new}").encode(codec)
    assert said in await agent("Write", file_path="a.c", content=f"// {comment}\n")
    assert path.read_bytes() == f"// {comment}\r\n".encode(codec)


async def test_a_character_with_two_codes_keeps_the_one_it_had(agent):
    ibm, nec = b"\xfb\xfc", b"\xee\xe0"
    assert ibm.decode("cp932") == nec.decode("cp932") == "髙"
    rest = "橋さんの合計金額を表示する".encode("cp932")
    content = b"// " + ibm + rest + b" old\n// " + nec + rest + b"\n// " + ibm + rest + b"\n"
    path = await agent.put_and_read("a.c", content)
    await agent("Edit", file_path="a.c", old_string="old", new_string="new")
    assert path.read_bytes() == content.replace(b"old", b"new")


async def test_a_character_that_would_be_written_as_another_is_refused(agent):
    path = await agent.put_and_read("a.c", content := "// ユーザー名を入力してください old\n".encode("euc_jp"))
    with pytest.raises(ToolError, match="cannot hold '¥'"):
        await agent("Edit", file_path="a.c", old_string="old", new_string="¥100")
    assert path.read_bytes() == content


async def test_the_first_letters_may_come_late_in_a_long_file(agent):
    text = f"int first;\r\n{CODE * 6000}// Вычисляет сумму заказа\r\n"
    path = await agent.put_and_read("a.c", text.encode("cp1251"))
    await agent("Edit", file_path="a.c", old_string="first;", new_string="first; // Ошибка")
    assert path.read_bytes() == text.replace("first;", "first; // Ошибка").encode("cp1251")


@pytest.mark.slow
@pytest.mark.parametrize(("codec", "old", "new"), [("big5", "測試", "錯誤"), ("latin1", "ÄÖÜ", "é")])
@pytest.mark.parametrize(
    ("name", "declaration"),
    [
        ("src/a.py", "#!/bin/python\n# -*- coding: CODEC -*-\n"),
        ("src/a.py", '<?xml version="1.0" encoding="CODEC"?>\n'),
        (".gitattributes", "* encoding=koi8-r\r\n*.py text working-tree-encoding=CODEC\r\n"),
        ("src/.gitattributes", "/a.py encoding=CODEC\n#a.py encoding=gbk\nb.py encoding=gbk\n"),
        (".editorconfig", "\ufeffroot = true\n[*]\ncharset = utf-8\n[src/**.{c,py}]\nCharset = CODEC\n"),
    ],
)
async def test_a_declared_encoding_goes_before_a_guess(agent, codec, old, new, name, declaration):
    files = {".git/HEAD": "", "src/a.py": "", name: declaration.replace("CODEC", codec)}
    for word in (old, "ascii"):
        text = f"{files['src/a.py']}x = '{word}'\n"
        agent.put(files | {"src/a.py": text.encode(codec)})
        assert word in await agent("Read", file_path="src/a.py")
        assert "as the project declares" in await agent("Edit", file_path="src/a.py", old_string="x =", new_string=new)
        assert (agent.root / "src/a.py").read_bytes() == text.replace("x =", new).encode(codec)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("declared", "codec"),
    [("latin1", "utf-8"), ("latin1", "cp932"), *((each, "cp932") for each in ("utf-8", "utf-16le", "zlib", "unset"))],
)
async def test_a_declaration_that_does_not_fit_is_passed_over(agent, declared, codec):
    agent.put({".editorconfig": f"[*]\ncharset = {declared}\n"})
    path = await agent.put_and_read("a.c", "// 合計金額を表示する old\n".encode(codec))
    await agent("Edit", file_path="a.c", old_string="old", new_string="エラー")
    assert path.read_bytes() == "// 合計金額を表示する エラー\n".encode(codec)
