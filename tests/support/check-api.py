"""Checks calls of the API against its OpenAPI description. Both come as JSON on standard input."""

import json
import re
import sys

from jsonschema import Draft202012Validator

description, calls = json.load(sys.stdin)


def close(node):
    """Forbids the properties that are not described. The description itself leaves room for later releases."""
    if isinstance(node, dict):
        if node.get("type") == "object" and "properties" in node:
            node.setdefault("additionalProperties", False)
        node = list(node.values())
    for child in node if isinstance(node, list) else []:
        close(child)


def check(value, part):
    if "$ref" in part:
        part = description["components"]["responses"][part["$ref"].split("/")[-1]]
    (content,) = part["content"].values()
    Draft202012Validator({**content["schema"], "components": description["components"]}).validate(value)


close(description)
for method, target, body, status, answer in calls:
    path = target.split("?")[0]
    (item,) = [item for key, item in description["paths"].items() if re.fullmatch(key.replace("{name}", "[^/]+"), path)]
    operation = item[method.lower()]
    # Only the statuses that any route can give may be left to `default`.
    is_general = status in (400, 401, 403, 413, 500, 503)
    responses = operation["responses"]
    check(answer, responses.get(str(status), responses["default"]) if is_general else responses[str(status)])
    if body is not None and status < 300:
        check(body, operation["requestBody"])
