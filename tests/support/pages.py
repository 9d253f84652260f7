"""Reads HTML as a browser would, and holds stored text that tries to be more than text."""

import struct
import zlib
from html.parser import HTMLParser


class Page(HTMLParser):
    """`tags` holds each element's name and attributes; `text` what a person could read."""

    def __init__(self, html):
        super().__init__()
        self.tags, self._texts = [], []
        self.feed(html)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag != "style":
            self._texts.append(data)

    def find(self, tag=None, of_class=None):
        return [
            attributes
            for name, attributes in self.tags
            if tag in (None, name) and of_class in (None, *attributes.get("class", "").split())
        ]


def hostile_text(origin):
    """If any of it takes effect, `window.hacked` is set or `origin`, a test's own server, gets a request."""
    return "\n\n".join(
        [
            "<script>window.hacked = 1</script>",
            f'"><img src="{origin}/tag" onerror="window.hacked = 1">',
            f"</pre></code></details></title><iframe src='{origin}/frame'></iframe>",
            f'<link rel="stylesheet" href="{origin}/css"><meta http-equiv="refresh" content="0;{origin}/go">',
            "[one](javascript:window.hacked=1) [two](JaVa&#115;cript:window.hacked=1) <javascript:hacked=1>",
            "[three](data:text/html,<script>window.hacked=1</script>) [four](/relative)",
            f'![remote]({origin}/image.png "title") ![inline](data:image/png;base64,AAAA)',
            '```"><script>window.hacked=1</script>\n<b onclick="window.hacked=1">code</b>\n```',
            "```html\n<script>window.hacked = 1</script>\n```",
            "{{ 7 * 7 }} \x1b[31mred\x1b[0m \0 \ud800",
        ]
    )


HOSTILE_SVG = b'<svg xmlns="http://www.w3.org/2000/svg"><script>window.hacked = 1</script></svg>'


def png(width=4, height=3):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes((width + 1) * height)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
