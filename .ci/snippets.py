"""Run the Python blocks of one Markdown page, in order and in one namespace: python .ci/snippets.py PAGE."""

import contextlib
import re
import sys
import tempfile
import time
from pathlib import Path

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run(page: Path) -> None:
    text, namespace, began = page.read_text(encoding="utf-8"), {"__name__": "__main__"}, time.perf_counter()
    blocks = list(BLOCK.finditer(text))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for block in blocks:
            # Blank lines in front make a traceback point at the page's own line.
            source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            exec(compile(source, str(page), "exec"), namespace)
    print(f"{page.name}: {len(blocks)} blocks ran in {time.perf_counter() - began:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    run(Path(sys.argv[1]).resolve())
