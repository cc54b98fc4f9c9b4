"""Tells the types of some of this repository's files from their content, with Magika."""

import json
from pathlib import Path

from magika import Magika

root, magika = Path(__file__).parents[3], Magika()
names = ("README.md", "pyproject.toml", "docs/plan.svg", "tools/test", "partitioner/driver.py")
results = [magika.identify_bytes((root / name).read_bytes()) for name in names]
print(json.dumps({"answer": [r.output.label for r in results], "numbers": [r.score for r in results]}))
