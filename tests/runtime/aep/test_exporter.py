import pytest
from jsonschema import Draft202012Validator
from wasmagent_protocol import get_schema

import moorlog
from moorlog.evidence.fields import MAX_TIME_MS
from moorlog.runtime.aep import export_records, import_records
from tests.runtime.aep.samples import json_lines, record
from tools.schemas import DOCUMENTS

IMPORTED = [
    record("in", 1, created_at_ms=0, fork_of=None, signature={"alg": "ed25519", "key_id": "k", "sig": "AA=="}),
    record("in", 2, created_at_ms=1737600000000.1235, trace_id="trace"),
    record("in-fork", 1, created_at_ms=MAX_TIME_MS, fork_of="checkpoint:checkpoint:in:2"),
]


@pytest.fixture
def log(log):
    import_records(log, json_lines(*IMPORTED))
    source = log.run("run").checkpoint(b"source")
    log.fork(source.checkpoint_id, "retry", reason="rollback").checkpoint(b"again")
    return log


@pytest.mark.parametrize(
    ("kind", "schema", "count"),
    [("evidence", "checkpoint-evidence", 5), ("checkpoint", "checkpoint", 5), ("fork", "fork", 2)],
)
def test_records_pass_the_protocols_schemas_and_ours(log, kind, schema, count):
    records = list(export_records(log, kind))
    assert len(records) == count
    for document in (get_schema(schema), DOCUMENTS[f"aep/{schema}.schema.json"]):
        validator = Draft202012Validator(document, format_checker=Draft202012Validator.FORMAT_CHECKER)
        for exported in records:
            validator.validate(exported)


def test_evidence_leaves_as_it_came(log):
    assert list(export_records(log))[:3] == IMPORTED
    assert list(export_records(log, run_id="in")) == IMPORTED[:2]


def test_a_fork_record_names_both_runs(log):
    fields = ("source_checkpoint_id", "parent_run_id", "target_branch", "fork_reason")
    assert [tuple(map(fork.get, fields)) for fork in export_records(log, "fork")] == [
        ("checkpoint:in:2", "in", "in-fork", "other"),
        ("checkpoint:run:1", "run", "retry", "rollback"),
    ]


@pytest.mark.parametrize("kind", ["evidence", "checkpoint", "all"])
def test_an_export_imports_into_another_log_and_adds_nothing_to_its_own(log, kind, tmp_path):
    records = list(export_records(log, kind))
    assert import_records(log, json_lines(*records)).imported == 0
    moorlog.init(tmp_path / "other", "example.com/other")
    with moorlog.connect(tmp_path / "other") as other:
        assert import_records(other, json_lines(*records)).imported == 5
        for run_id in ("in", "in-fork", "run", "retry"):
            ours, theirs = ([{**it, "fork_id": 0} for it in export_records(at, kind, run_id)] for at in (log, other))
            assert ours == theirs


def test_an_unknown_run_fails_before_any_record_is_asked_for(log):
    with pytest.raises(moorlog.NotFound):
        export_records(log, run_id="nothing")
