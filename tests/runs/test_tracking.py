"""Tests with the real W&B client in offline mode, which read its transaction log back."""

import json
import os
import struct
import sys
from pathlib import Path
from typing import NamedTuple
from unittest.mock import Mock

import pytest

import pygmbr.tune
from pygmbr.run import main
from pygmbr.runs import tracking
from pygmbr.runs.tracking import LoggerOptions, Tracker, import_wandb

SMALL_RUN = [
    "dataset.users=100",
    "dataset.items=60",
    "trainer.max_epochs=2",
    "trainer.batch_size=2048",
]
CONFIG = {"model": {"name": "my_package.MyModel"}, "dataset": {"name": "demo"}}


class LoggedRun(NamedTuple):
    records: dict[str, list]
    config: dict
    epochs: list[dict]
    summary: dict
    table_rows: list[list] | None

    @property
    def run(self):
        return self.records["run"][0]


@pytest.fixture
def wandb():
    """The client, without settings cached from an earlier test's environment."""
    import_wandb().teardown()
    yield import_wandb()
    import_wandb().teardown()


@pytest.fixture
def run_command(wandb, tmp_path, monkeypatch):
    def run_command(*arguments):
        command = ["run", *SMALL_RUN, "logger=wandb", f"output_dir={tmp_path}", *arguments]
        monkeypatch.setattr(sys, "argv", command)
        main()

    return run_command


@pytest.fixture
def mock_log(monkeypatch):
    monkeypatch.setattr(tracking, "log", log := Mock())
    return log


def log_one_epoch(run_directory):
    with Tracker(LoggerOptions(name="wandb", mode="online"), run_directory, CONFIG) as tracker:
        tracker.log_epoch({"phase": "train", "epoch": 1, "loss": 0.5})


def read_records(path):
    """The file is a LevelDB log: 32 KiB blocks of chunks, each with a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, offset, payload = path.read_bytes(), 7, b""
    while offset + 7 <= len(content):
        _, length, chunk_type = struct.unpack_from("<IHB", content, offset)
        payload += content[offset + 7 : offset + 7 + length]
        offset += 7 + length
        offset += padding if (padding := -offset % 32768) < 7 else 0
        if chunk_type in (1, 4):  # A whole record, or its last chunk.
            yield Record.FromString(payload)
            payload = b""


def decode_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_logged_runs(directory):
    for path in sorted(directory.rglob("offline-run-*/run-*.wandb")):
        records = {}
        for record in read_records(path):
            record_type = record.WhichOneof("record_type")
            records.setdefault(record_type, []).append(getattr(record, record_type))
        history = [decode_items(record.item) for record in records["history"]]
        tables = [json.loads(file.read_text()) for file in path.parent.rglob("*.table.json")]
        yield LoggedRun(
            records,
            decode_items(records["run"][0].config.update),
            [row for row in history if "loss" in row],
            decode_items(item for record in records.get("summary", []) for item in record.update),
            tables[0]["data"] if tables else None,
        )


def test_sweep_logs_each_trial_once_in_one_group(run_command, tmp_path):
    for _ in range(2):
        run_command("-m", "model.beta=0.1,0.5")
    first, second = read_logged_runs(tmp_path)
    assert first.run.run_id != second.run.run_id
    assert first.run.run_group == second.run.run_group != ""
    assert [logged.config["model"]["beta"] for logged in (first, second)] == [0.1, 0.5]

    history = json.loads((tmp_path / "1/history.json").read_text())
    keys = ["epoch", "loss/bce", "loss/bpr", "loss/l2", "validation/ndcg@10", "examples_per_second"]
    for logged, expected in zip(second.epochs, history, strict=True):
        assert [logged[key] for key in keys] == [expected[key] for key in keys]
    metrics = json.loads((tmp_path / "1/metrics.json").read_text())
    for section in ("validation", "test"):
        assert second.summary[f"{section}/ndcg@10"] == metrics[section]["ndcg@10"]

    assert second.table_rows[0][:3] == ["user 1", "item 1", 1]
    for user, item, *_ in second.table_rows:
        assert user.startswith("user ") and item.startswith("item ")
    assert not second.records.keys() & {"output", "output_raw", "stats", "environment"}
    assert not second.run.host


def test_tuning_logs_trials_and_best_runs_in_one_group(wandb, tmp_path, monkeypatch):
    arguments = ["model=mfbpr", "trial_count=2", "logger=wandb", f"output_dir={tmp_path}"]
    monkeypatch.setattr(sys, "argv", ["tune", *SMALL_RUN, *arguments])
    pygmbr.tune.main()
    best, *logged_trials = read_logged_runs(tmp_path)
    assert {logged.run.run_group for logged in logged_trials} == {best.run.run_group} != {""}
    trials = json.loads((tmp_path / "mfbpr/search.json").read_text())["trials"]
    for logged, trial in zip(logged_trials, trials, strict=True):
        assert logged.config["trainer"]["lr"] == trial["values"]["trainer.lr"]
        assert logged.summary["trial/score"] == trial["score"]
        assert len(logged.epochs) == 2
        assert not any(name.startswith("test/") for name in logged.summary)
    assert "test/ndcg@10" in best.summary


def test_offline_run_needs_no_file_outside_its_directory(run_command, tmp_path):
    run_command("model=mfbpr")
    (logged,) = read_logged_runs(tmp_path)
    (files_directory,) = tmp_path.glob("wandb/offline-run-*/files")
    paths = [file.path for record in logged.records["files"] for file in record.files]
    assert any(path.endswith(".table.json") for path in paths)
    assert all(not Path(path).is_absolute() and (files_directory / path).exists() for path in paths)
    assert "artifact" not in logged.records
    assert not any(path.is_file() for path in Path(os.environ["WANDB_DATA_DIR"]).rglob("*"))


def test_resumed_job_reuses_run_id_and_shares_ids_on_request(run_command, tmp_path, capsys):
    log_epoch = Tracker.log_epoch

    def log_and_interrupt(tracker, epoch_metrics):
        log_epoch(tracker, epoch_metrics)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Tracker, "log_epoch", log_and_interrupt)
        run_command("trainer.checkpoint_seconds=0")
    run_command("logger.share_ids=true")
    interrupted, resumed = read_logged_runs(tmp_path)
    assert interrupted.run.run_id == resumed.run.run_id
    assert [row["epoch"] for row in interrupted.epochs + resumed.epochs] == [1, 2]
    assert [logged.records["exit"][0].exit_code for logged in (interrupted, resumed)] == [1, 0]
    assert "  {}: {},".format(*resumed.table_rows[0]) in capsys.readouterr().out


@pytest.mark.parametrize("source", ["environment", "settings file"])
@pytest.mark.parametrize("client_mode", ["offline", "disabled"])
def test_client_mode_overrides_online_without_warning(
    wandb, tmp_path, monkeypatch, mock_log, client_mode, source
):
    monkeypatch.setattr(wandb, "login", login := Mock(return_value=False))
    if source == "environment":
        monkeypatch.setenv("WANDB_MODE", client_mode)
    else:
        # The file format of `wandb offline` and `wandb disabled`.
        (tmp_path / "settings").write_text(f"[default]\nmode = {client_mode}\n")
        monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
        monkeypatch.delenv("WANDB_MODE")
    log_one_epoch(tmp_path)

    login.assert_not_called()
    mock_log.warning.assert_not_called()
    run_names = [logged.run.display_name for logged in read_logged_runs(tmp_path)]
    expected_name = f"my_package.MyModel-demo-{tmp_path.name}"
    assert run_names == ([expected_name] if client_mode == "offline" else [])


@pytest.mark.parametrize(
    ("has_key", "expected_modes"),
    [(False, ["offline"]), (True, ["online", "offline"])],
    ids=["no key", "timeout"],
)
def test_online_falls_back_to_offline(
    wandb, tmp_path, monkeypatch, mock_log, has_key, expected_modes
):
    monkeypatch.setattr(tracking, "get_client_mode", lambda: "online")
    monkeypatch.setattr(wandb, "login", login := Mock(return_value=has_key))
    monkeypatch.setattr(
        wandb, "init", init := Mock(side_effect=[TimeoutError] * has_key + [Mock()])
    )
    log_one_epoch(tmp_path)
    assert login.call_args.kwargs["prompt"] is False
    assert [call.kwargs["mode"] for call in init.call_args_list] == expected_modes
    assert "logs offline" in mock_log.warning.call_args.args[0]
    assert "wandb sync" in mock_log.info.call_args.args[0]


@pytest.mark.parametrize("failing_call", ["", "return_value.log.", "return_value.finish."])
def test_client_failure_does_not_fail_run(run_command, wandb, tmp_path, monkeypatch, failing_call):
    monkeypatch.setattr(wandb, "init", Mock(**{f"{failing_call}side_effect": RuntimeError}))
    run_command("model=mfbpr")
    assert json.loads((tmp_path / "metrics.json").read_text())["epochs"] == 2
