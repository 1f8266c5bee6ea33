"""Write the files in schemas/ from the models. `make schemas` runs this, and a test holds them current."""

import json
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import msgspec

from moorlog.evidence.formats.registry import FORMATS, Format
from moorlog.evidence.models import Checkpoint, Evidence, Genesis, Grant, Index, Seal
from moorlog.evidence.records.erasure import Erasure
from moorlog.evidence.records.schema import record_schema
from moorlog.runtime.aep.records import CheckpointRecord, ForkRecord
from moorlog.server.http.openapi import without_attributes
from moorlog.server.log_app import log_app
from moorlog.server.witness_app import WitnessRoutes, witness_app
from moorlog.verify.fraud import FraudFile

SCHEMAS = Path(__file__).parent.parent / "schemas"


def json_schema(model: type) -> dict[str, Any]:
    """A model's JSON Schema, with its own fields at the top and the types that it uses under `$defs`."""
    definitions = msgspec.json.schema(model)["$defs"]
    for definition in definitions.values():
        if "description" in definition:
            definition["description"] = without_attributes(definition["description"])
    top = {"$schema": "https://json-schema.org/draft/2020-12/schema", **definitions.pop(model.__name__)}
    return {**top, "$defs": definitions} if definitions else top


def format_schema(known: Format) -> dict[str, Any]:
    """A state format's JSON Schema: the shape of its model, and then its rules."""
    schema = json_schema(known.model)
    if known.schema_rules is not None:
        schema["allOf"] = [known.schema_rules]
    return schema


DOCUMENTS: dict[str, dict[str, Any]] = {
    "aep/checkpoint-evidence.schema.json": json_schema(Evidence),
    "aep/checkpoint.schema.json": json_schema(CheckpointRecord),
    "aep/fork.schema.json": json_schema(ForkRecord),
    "entries/checkpoint.v1.schema.json": json_schema(Checkpoint),
    "entries/genesis.v1.schema.json": json_schema(Genesis),
    "entries/grant.v1.schema.json": json_schema(Grant),
    "entries/index.v1.schema.json": json_schema(Index),
    "entries/seal.v1.schema.json": json_schema(Seal),
    "records/record.v1.schema.json": record_schema(),
    "records/erasure.v1.schema.json": json_schema(Erasure),
    "fraud.v1.schema.json": json_schema(FraudFile),
    **{f"formats/{known.schema_file}": format_schema(known) for known in FORMATS.values()},
    # Describing the routes calls none of them, so there need be no store behind them.
    "http/log.openapi.json": log_app(Mock())[1],
    "http/witness.openapi.json": witness_app(Mock(), Mock(), WitnessRoutes(Mock()))[1],
}


def main() -> None:
    for name, document in DOCUMENTS.items():
        (SCHEMAS / name).parent.mkdir(parents=True, exist_ok=True)
        (SCHEMAS / name).write_text(json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    main()
