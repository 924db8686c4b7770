"""Holds recorded Compute Engine traffic, both ways, against Google's discovery document.

Usage: schema.py WHEEL FOLDER

WHEEL is google-api-python-client's, which ships the document. Each line of FOLDER/*.jsonl is one call, with
its method, url, request, status and response. Paths, parameters, known and required fields, types, enums and
name patterns are checked, and that each write has a request ID. Behaviour is not.
"""

import json
import re
import sys
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

Json = dict[str, Any]

DOCUMENT = "googleapiclient/discovery_cache/documents/compute.v1.json"
TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
}
ROUTES = "/compute/v1/projects/p/global/routes"
ROUTE = {"name": "r", "network": "n", "destRange": "::/0", "priority": 1, "tags": []}
# Each must fail, or a pass would mean nothing.
WRONG: list[Json] = [
    {"method": "GET", "url": f"{ROUTES}/r/x"},
    {"method": "GET", "url": f"{ROUTES}?limit=1"},
    {"method": "GET", "url": f"{ROUTES}?fields=items(colour)"},
    {"method": "GET", "url": f"{ROUTES}/r", "response": {"id": 7}},
    {"method": "POST", "url": ROUTES, "request": ROUTE},
    {"method": "POST", "url": f"{ROUTES}?requestId=1", "request": ROUTE | {"name": "R"}},
    {"method": "POST", "url": f"{ROUTES}?requestId=1", "request": ROUTE | {"range": ""}},
    {"method": "PATCH", "url": "/compute/v1/projects/p/global/firewalls/f?requestId=1", "request": {}},
]


class Api:
    def __init__(self, document: Json) -> None:
        self.document = document
        self.methods: list[tuple[re.Pattern[str], Json]] = []
        for resource in document["resources"].values():
            for method in resource["methods"].values():
                path = document["basePath"] + method.get("flatPath", method["path"])
                self.methods.append((re.compile(re.sub(r"\{[^}]+\}", "[^/]+", path)), method))
        # Literal segments win over placeholders.
        self.methods.sort(key=lambda pair: pair[0].pattern.count("[^/]+"))
        self.known: dict[tuple[str, str], Json | None] = {}

    def method_of(self, call: Json) -> Json | None:
        verb, path = key = call["method"], urlsplit(call["url"]).path
        if key not in self.known:
            matching = (
                it for pattern, it in self.methods if it["httpMethod"] == verb and pattern.fullmatch(path)
            )
            self.known[key] = next(matching, None)
        return self.known[key]

    def resolved(self, schema: Json) -> Json:
        found: Json = self.document["schemas"][schema["$ref"]] if "$ref" in schema else schema
        return found

    def value_problems(self, value: object, schema: Json, at: str) -> Iterator[str]:
        schema = self.resolved(schema)
        if schema["type"] == "any":
            return
        if type(value) not in TYPES[schema["type"]]:
            yield f"{at}: expected {schema['type']}"
        elif isinstance(value, dict):
            for key, item in value.items():
                if inner := schema.get("properties", {}).get(key) or schema.get("additionalProperties"):
                    yield from self.value_problems(item, inner, f"{at}.{key}")
                else:
                    yield f"{at}.{key}: unknown field"
        elif isinstance(value, list):
            for item in value:
                yield from self.value_problems(item, schema["items"], f"{at}[]")
        elif value not in schema.get("enum", [value]):
            yield f"{at}: unknown value {value!r}"
        elif "pattern" in schema and not re.fullmatch(schema["pattern"], str(value)):
            yield f"{at}: {value!r} does not fit its pattern"

    def selection_problems(self, fields: str, schema: Json) -> Iterator[str]:
        """For `a,b` and `a,b,items(c,d)`."""
        outer, _, inner = fields.rstrip(")").partition("(")
        properties = self.resolved(schema)["properties"]
        yield from (f"fields: unknown field {name}" for name in outer.split(",") if name not in properties)
        if inner:
            yield from self.selection_problems(inner, properties["items"]["items"])

    def problems(self, call: Json) -> Iterator[str]:
        if not (method := self.method_of(call)):
            yield "no such method"
            return
        query, parameters = parse_qs(urlsplit(call["url"]).query), method.get("parameters", {})
        for name in query.keys() - parameters.keys() - self.document["parameters"].keys():
            yield f"unknown parameter {name}"
        if "requestId" in parameters and "requestId" not in query:
            yield "no requestId"
        for fields in query.get("fields", []):
            yield from self.selection_problems(fields, method["response"])
        if "request" in method:
            for name, field in self.resolved(method["request"]).get("properties", {}).items():
                is_required = method["id"] in field.get("annotations", {}).get("required", [])
                if is_required and name not in (call.get("request") or {}):
                    yield f"request.{name}: required"
        for side in ["request", "response"] if call.get("status", 200) < 300 else ["request"]:
            if call.get(side) is not None and side not in method:
                yield f"unexpected {side} body"
            elif call.get(side) is not None:
                yield from self.value_problems(call[side], method[side], side)


def main(wheel: str, folder: str) -> int:
    api = Api(json.loads(zipfile.ZipFile(wheel).read(DOCUMENT)))
    if passed := [call for call in WRONG if not any(api.problems(call))]:
        print(f"The check lets a wrong call pass: {passed}")
        return 1
    calls: Counter[str] = Counter()
    problems: Counter[str] = Counter()
    failed = 0
    for file in Path(folder).glob("*.jsonl"):
        with file.open() as lines:
            for call in map(json.loads, lines):
                name = (api.method_of(call) or {"id": f"{call['method']} {call['url']}"})["id"]
                found = {f"{name}: {problem}" for problem in api.problems(call)}
                calls[name] += 1
                problems.update(found)
                failed += bool(found)
    for problem, count in sorted(problems.items()):
        print(f"{problem} ({count} times)")
    revision = api.document["revision"]
    print(f"{calls.total()} calls to {len(calls)} methods of revision {revision}: {failed} failed")
    return int(failed > 0 or not calls)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
