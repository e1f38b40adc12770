"""A page as an HTML parser sees it."""

from collections import Counter
from html.parser import HTMLParser
from urllib.parse import unquote


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.links, self.sources, self.handlers = Counter(), "", [], [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.handlers += [name for name, _ in attributes if name.startswith("on")]
        for name, value in attributes:
            if name in ("href", "src"):
                (self.links if tag == "a" else self.sources).append(unquote(value))

    def handle_data(self, data):
        self.text += data
