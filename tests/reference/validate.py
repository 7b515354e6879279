"""Prints, for each pipeline after the schema in the arguments, its fault according to jsonschema, or null."""

import json
import re
import sys
from pathlib import Path

from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match


def load(path):
    return json.loads(re.sub(r"(?m)^\s*//.*", "", Path(path).read_text()))


schema = load(sys.argv[1])
Draft7Validator.check_schema(schema)
faults = [best_match(Draft7Validator(schema).iter_errors(load(path))) for path in sys.argv[2:]]
print(json.dumps([fault and f"{fault.json_path}: {fault.message}" for fault in faults]))
