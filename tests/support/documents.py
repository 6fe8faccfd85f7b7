"""Small files in the formats that Outgate reads."""

import io
import zipfile
import zlib


def pdf(*lines):
    """One page, compressed, with each word drawn by itself as typesetters do."""
    drawn = " ".join(f"[{' -300 '.join(f'({word})' for word in line.split())}] TJ 0 -14 Td" for line in lines)
    stream = zlib.compress(f"BT /F1 12 Tf 50 700 Td {drawn} ET".encode("latin-1"))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R"
        b" /Resources << /Font << /F1 5 0 R >> >> >>",
        b"<< /Length %d /Filter /FlateDecode >>\nstream\n%b\nendstream" % (len(stream), stream),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
    ]
    file, places = b"%PDF-1.4\n", []
    for number, body in enumerate(objects, 1):
        places.append(len(file))
        file += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    table = b"xref\n0 6\n0000000000 65535 f \n" + b"".join(b"%010d 00000 n \n" % place for place in places)
    return file + table + b"trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n" % len(file)


def archive(files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, data in files.items():
            zipped.writestr(name, data)
    return out.getvalue()


def docx(*paragraphs):
    """Word cuts text into runs wherever it likes."""
    runs = (
        "".join(f"<w:r><w:t>{text[at : at + 5]}</w:t></w:r>" for at in range(0, len(text), 5))
        for text in paragraphs
    )
    body = "".join(f"<w:p>{run}</w:p>" for run in runs)
    return archive(
        {"[Content_Types].xml": "<Types/>", "word/document.xml": f"<w:document>{body}</w:document>"}
    )


def xlsx(*cells):
    strings = "".join(f"<si><t>{cell}</t></si>" for cell in cells)
    return archive({"[Content_Types].xml": "<Types/>", "xl/sharedStrings.xml": f"<sst>{strings}</sst>"})


def protobuf(*strings):
    return (
        b"\x08\x96\x01" + b"".join(b"\x12%c%b" % (len(text), text.encode()) for text in strings) + b"\x18\x01"
    )
