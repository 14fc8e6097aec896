"""Builds, converts and drops many small objects, as a web service does."""

import ast
import collections
import inspect
import json

orders = [
    {
        "id": number,
        "customer": f"customer {number % 5000}",
        "lines": [{"item": f"item {number * k % 977}", "count": k} for k in range(number % 7)],
    }
    for number in range(40_000)
]
totals = collections.defaultdict(collections.Counter)
for _ in range(2):
    for order in json.loads(json.dumps(orders)):
        for line in order["lines"]:
            totals[order["customer"]][line["item"]] += line["count"]
print(sorted((name, sum(items.values())) for name, items in totals.items())[:5])

source = inspect.getsource(inspect)
print(sum(len(ast.dump(ast.parse(source))) for _ in range(3)))
