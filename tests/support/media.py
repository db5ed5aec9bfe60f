"""Small images and PDFs, made on the spot."""

import io

import PIL.Image


def picture(size=(40, 30), kind="PNG", colour="red", mode="RGB", **options):
    PIL.Image.new(mode, size, colour).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def pdf(*pages, password=None):
    """With one line of text on each page."""
    import pypdf
    from pypdf.generic import DictionaryObject, NameObject, StreamObject

    def entries(**values):
        named = {key: NameObject(value) if isinstance(value, str) else value for key, value in values.items()}
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in named.items()})

    writer = pypdf.PdfWriter()
    font = entries(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
    for text in pages:
        page, stream = writer.add_blank_page(300, 200), StreamObject()
        stream.set_data(f"BT /F1 12 Tf 20 100 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = entries(Font=entries(F1=font))
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()
