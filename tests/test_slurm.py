import os
import re
import shlex
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from submitit.core.utils import DelayedSubmission

from medshift.console import show_messages
from medshift.errors import InputError
from medshift.layout import RunId, StudyFolder
from medshift.study.devices import Ranks
from medshift.study.launch import run_command
from medshift.study.slurm import read_options, submit
from medshift.study.slurm_job import execute
from medshift.tables import read_table
from tests.local_slurm import local_slurm, slurm, wait_until

EXAMPLE = Path(__file__).parents[1] / "examples" / "slurm.yaml"
ONE, TWO_BY_FOUR = Ranks(nodes=1, devices=1), Ranks(nodes=2, devices=4)
RUNS = {RunId("lococv", "1ch", fold, 0): ONE for fold in ("DUKE", "50% of $HOME")}
# Each stand-in works in the folder that holds it. Jobs are numbered from 1.
STAND_INS = {
    "sbatch": """
        grep -q partition=absent "$1" && { echo "sbatch: error: invalid partition" >&2; exit 1; }
        sed -n 's/^#SBATCH --job-name=//p' "$1" >> queue
        env > environment
        echo "Submitted batch job $(grep -c . queue)"
    """,
    "squeue": """
        grep -n . queue | while IFS=: read id name; do case "$*" in *$name*) echo $id $name; esac; done
    """,
    "scontrol": 'echo "$@" >> scontrol.calls',
    "scancel": 'echo "$@" >> scancel.calls',
    "srun": "",
}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "queue").touch()
    for name, script in STAND_INS.items():
        (folder / name).write_text(f'#!/bin/sh\ncd "$(dirname "$0")"\n{script}\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setattr("submitit.SlurmExecutor._throttle", lambda _: None)
    return folder


@pytest.fixture
def study(tmp_path):
    return StudyFolder(tmp_path / """a "lab's" $HOME #1""")


def options(folder, text):
    (folder / "slurm.yaml").write_text(text)
    return read_options(folder / "slurm.yaml")


def flags(study, job):
    lines = (study.path / "slurm" / f"{job}_submission.sh").read_text().splitlines()
    words = [shlex.split(line)[1] for line in lines if line.startswith("#SBATCH")]
    return dict(word.removeprefix("--").partition("=")[::2] for word in words)


def work(study, job):
    return DelayedSubmission.load(study.path / "slurm" / f"{job}_submitted.pkl")


@pytest.mark.parametrize(
    ("written", "minutes"),
    {"90": 90, "30:01": 31, "12:00:00": 720, "'48:00:00'": 2880, "2-0": 2880, "1-2:03": 1563}.items(),
)
def test_time_is_read_as_slurm_reads_it(tmp_path, written, minutes):
    assert options(tmp_path, f"time: {written}").runs.time == minutes


@given(st.integers(5, 100_000))
def test_a_time_limit_that_slurm_printed_is_read_back(tmp_path_factory, minutes):
    written = f"{minutes // 1440}-{minutes // 60 % 24:02}:{minutes % 60:02}:00"
    assert options(tmp_path_factory.getbasetemp(), f"time: {written}").report.time == minutes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("partition: gpu", "time: Field required"),
        ("time: 12h", "12h is not a time limit"),
        ("time: 2:00", "reads 2:00 as 2 min"),
        ("%YAML 1.1\n---\ntime: 12:00:00", "43200 may be minutes"),
        ("time: 60\nmemory: 32", "memory: 32 is not a whole number with a unit"),
        ("time: 60\naccount: 007", "account: YAML read this as 7"),
        ('time: 60\nqos: "a\\nb"', "qos: Write one line"),
        ("time: 60\nmem: 32G", "mem is not a known key"),
        ("time: 60\ncache: {gpus: 1}", "cache.gpus is not a known key"),
        ("time: 60\nreport: cpu", "report: Input should be"),
        ("time: 60\nruns_at_once: 0", "runs_at_once: Input should be greater"),
        ("time: 60\nsbatch: {--nodes: 2}", "set by trainer.num_nodes"),
        ("time: 60\nsbatch: {gres: 'gpu:1'}", "Remove them from gres"),
    ],
)
def test_a_bad_file_is_refused_by_key(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"(?s)slurm\.yaml.*{message}"):
        options(tmp_path, text)


def test_the_example_submits_the_cache_then_the_runs_then_the_report(cluster, study, capsys):
    show_messages()
    submit(read_options(EXAMPLE), partial(str, "set up"), study, RUNS, test=False)

    cache, runs, report = (flags(study, job) for job in (1, 2, 3))
    expected = {"partition": "gpu", "time": "1440", "cpus-per-task": "8", "mem": "48G", "gres": "gpu:1"}
    assert runs.items() >= {**expected, "array": "0-1%2", "dependency": "afterok:1"}.items()
    assert runs["output"] == f"{study.path}/slurm/%A_%a_0_log.out"
    assert report["dependency"] == "afterok:1,afterany:2"
    assert [(job["partition"], job["time"], job.get("gres")) for job in (cache, report)] == [
        ("cpu", "360", None),
        ("cpu", "30", None),
    ]
    assert all("requeue" in job and job["kill-on-invalid-dep"] == "yes" for job in (cache, runs, report))
    assert "hold" in cache
    assert (cluster / "scontrol.calls").read_text() == "release 1\n"

    assert work(study, 1).args[0]() == "set up"
    for index, folder in enumerate(map(study.run, RUNS)):
        assert work(study, f"2_{index}").args[0].args == (run_command(folder, False), folder.log)
    assert work(study, 3).args[0].args[0][-3:] == ["finish-study", str(study.path), "--no-test"]
    printed = capsys.readouterr().out
    assert "2: 2 runs" in printed
    assert shlex.split(re.search("`(medshift status .*?)`", printed)[1])[2] == str(study.path)


def test_arms_of_different_sizes_get_their_own_tasks_and_take_turns(cluster, study, tmp_path):
    text = """
    time: 60
    gpu_type: a100
    constraint: a100|h100
    runs_at_once: 1
    setup: module load cuda
    sbatch: {gres: "scratch:9", exclusive: true, contiguous: false, mail_type: FAIL}
    cache: {constraint: null}
    """
    submit(options(tmp_path, text), print, study, {**RUNS, RunId("p", "big", "f", 0): TWO_BY_FOUR}, True)

    cache, small, big, report = (flags(study, job) for job in (1, 2, 3, 4))
    assert (small["array"], small["gres"]) == ("0-1%1", "gpu:a100:1,scratch:9")
    assert (big["nodes"], big["ntasks-per-node"], big["gres"]) == ("2", "4", "gpu:a100:4,scratch:9")
    assert big["dependency"] == "afterok:1,afterany:2"
    assert report["dependency"] == "afterok:1,afterany:2,afterany:3"
    assert (cache.get("constraint"), report["constraint"]) == (None, "a100|h100")
    assert (cache["exclusive"], cache["mail-type"], cache.get("contiguous")) == ("", "FAIL", None)
    assert "\nmodule load cuda\n" in (study.path / "slurm" / "1_submission.sh").read_text()


def test_a_study_in_the_queue_is_not_submitted_twice(cluster, study, tmp_path):
    send = partial(submit, read_options(EXAMPLE), print, runs={}, test=True)
    send(study)
    with pytest.raises(InputError, match=r"1 \(cache-.*2 \(report-.*`scancel 1 2`"):
        send(study)
    send(StudyFolder(tmp_path / "another"))
    assert len((cluster / "queue").read_text().splitlines()) == 4
    (cluster / "queue").write_text("")
    send(study)


def test_a_rejected_job_cancels_those_before_it(cluster, study, tmp_path):
    with pytest.raises(InputError, match=r"(?s)refused the report job.*sbatch: error: invalid partition"):
        submit(options(tmp_path, "time: 60\nreport: {partition: absent}"), print, study, RUNS, True)
    assert (cluster / "scancel.calls").read_text() == "1 2\n"
    assert not (cluster / "scontrol.calls").exists()


def test_what_cannot_work_is_refused_before_anything_is_submitted(cluster, study, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"gpus: 2, but the arm 1ch trains on 1.*trainer\.devices=2"):
        submit(options(tmp_path, "time: 60\ngpus: 2"), print, study, RUNS, True)
    with pytest.raises(InputError, match="'%' in it"):
        submit(read_options(EXAMPLE), print, StudyFolder(tmp_path / "50%jobs"), RUNS, True)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs sbatch"):
        submit(read_options(EXAMPLE), print, study, RUNS, True)
    assert not (cluster / "queue").read_text()


def test_jobs_keep_the_cluster_but_not_an_enclosing_allocation(cluster, study, monkeypatch):
    for name in ("SLURM_CONF", "SLURM_NTASKS", "SBATCH_PARTITION"):
        monkeypatch.setenv(name, "x")
    submit(read_options(EXAMPLE), print, study, {}, True)
    assert re.findall(r"(?m)^S(?:LURM|BATCH)_\w+=x", (cluster / "environment").read_text()) == [
        "SLURM_CONF=x"
    ]
    assert os.environ["SLURM_NTASKS"] == "x"


def test_a_run_appends_to_its_log_outlives_the_warning_and_fails_its_job(tmp_path):
    log = tmp_path / "log.txt"
    log.write_text("before\n")
    with pytest.raises(SystemExit, match=r"^3$"):
        execute(["sh", "-c", "kill -USR2 $$; echo after >&2; exit 3"], log)
    assert log.read_text() == "before\nafter\n"


def test_a_job_is_requeued_at_its_time_limit_until_the_bound_and_not_failed_by_sigterm(
    cluster, study, tmp_path
):
    # The work dies as it would in a pre-emption, and the warning comes afterwards.
    script = "kill -TERM $PPID; (sleep 0.1; kill -USR2 $PPID) & exit 130"
    set_up = partial(execute, ["sh", "-c", script])
    submit(options(tmp_path, "time: 5\nmax_timeouts: 1"), set_up, study, {}, True)
    job = partial(
        subprocess.run,
        [sys.executable, "-m", "submitit.core._submit", study.path / "slurm"],
        env={**os.environ, "SLURM_JOB_ID": "1", "SUBMITIT_EXECUTOR": "slurm"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert "Requeued job 1" in job().stdout
    last = job()
    assert last.returncode == 1
    assert "timed-out too many times" in last.stderr
    assert (cluster / "scontrol.calls").read_text() == "release 1\nrequeue 1\n"


real_slurm = pytest.mark.skipif(
    os.environ.get("MEDSHIFT_TEST_SLURM") != "1",
    reason="MEDSHIFT_TEST_SLURM=1 starts slurmctld and slurmd on loopback",
)


@pytest.fixture
def daemons(tmp_path_factory, monkeypatch):
    with local_slurm(tmp_path_factory.mktemp("slurm"), monkeypatch):
        yield


def outcomes():
    """The state of every job, in the order of submission, once the queue is empty."""
    wait_until(lambda: not slurm("squeue", "--noheader"), 900)
    return slurm("squeue", "--noheader", "--array", "--states=all", "--sort=i", "--format=%T").split()


@real_slurm
def test_a_failed_cache_job_leaves_nothing_pending(daemons, study, tmp_path):
    submit(options(tmp_path, "time: 20\ngpus: 0"), partial(sys.exit, 1), study, RUNS, True)
    assert outcomes() == ["FAILED", "CANCELLED", "CANCELLED", "CANCELLED"]


@real_slurm
def test_a_study_runs_through_slurm_and_a_requeued_run_goes_on(daemons, cli, download, study, tmp_path):
    epochs = 30
    (tmp_path / "slurm.yaml").write_text("time: 0:20:00\ngpus: 0\ncpus: 1")
    command = [
        *("run", download / "tiny.yaml", "--data", download / "manifest.csv", "--output", study.path),
        *("--fold", "DUKE", "--set", f"trainer.max_epochs={epochs}", "--slurm", tmp_path / "slurm.yaml"),
    ]
    job = re.search(r"(\d+): 2 runs", cli(*command))[1] + "_0"
    assert "still has jobs" in cli(*command, status=2)

    folder = study.run(RunId("lococv", "1ch", "DUKE", 0))
    wait_until(lambda: folder.history.exists() and folder.history.read_text().count("\n") > 3, 600)
    slurm("scancel", f"--signal={signal.SIGUSR2.name}", job)  # what Slurm sends before the time limit
    wait_until(lambda: slurm("squeue", "--noheader", f"--jobs={job}", "--format=%T") == "PENDING", 60)
    before = folder.history.read_text()
    assert 3 < before.count("\n") <= epochs
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")  # a requeued job waits for two minutes

    assert outcomes() == ["COMPLETED"] * 4
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    assert re.search(r"Restored all states from .*last\.ckpt", folder.log.read_text())
    assert folder.history.read_text().startswith(before)
    assert len(read_table(folder.history, ["epoch"])) == epochs
    assert set(read_table(study.path / "cases.csv", ["arm"])["arm"]) == {"1ch", "3ch"}
    assert (study.path / "report.html").exists()
