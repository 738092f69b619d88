"""Reads SEC filings in EDGAR's complete form. As a program, it lists a folder's companies."""

import json
import re
import sys
import textwrap
from collections import defaultdict
from html.parser import HTMLParser
from pathlib import Path

PART_LENGTH = 900


class _Text(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.words: list[str] = []

    def handle_data(self, data: str) -> None:
        if self.cdata_elem is None:
            self.words += data.split()


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def parts(filing: str) -> list[str]:
    """The main document's text, in parts that fit a small model. Exhibits are left out."""
    main, text = re.search(r"<TEXT>(.*?)</TEXT>", filing, re.DOTALL), _Text()
    text.feed(main[1] if main else "")
    text.close()
    return textwrap.wrap(" ".join(text.words), PART_LENGTH)


def companies(folder: Path) -> list[dict[str, object]]:
    """One record for each filer, with the paths of its filings."""
    paths, names = defaultdict(list), {}
    for path in sorted(folder.resolve().rglob("*.txt")):
        header = r"COMPANY CONFORMED NAME:\s*(.+)\s+CENTRAL INDEX KEY:\s*(\d+)"
        if not (filer := re.search(header, read(path))):
            sys.exit(f"{path} is no complete filing: it names no filer")
        names[filer[2]] = filer[1].strip()
        paths[filer[2]].append(str(path))
    return [{"cik": cik, "name": name, "paths": paths[cik]} for cik, name in names.items()]


if __name__ == "__main__":
    for company in companies(Path(sys.argv[1])):
        print(json.dumps(company))
