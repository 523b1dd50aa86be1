import pytest

_JOBS = {
    "slurm": {"SLURM_NTASKS": "4", "SLURM_PROCID": "2", "SLURM_JOB_ID": "7"},
    "slurm_nodes": {"SLURM_NTASKS": "8", "SLURM_NTASKS_PER_NODE": "4", "SLURM_NNODES": "2"},
    "torchrun": {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "4", "RANK": "3", "LOCAL_RANK": "3"},
    "lsf": dict.fromkeys(
        ["LSB_JOBID", "LSB_DJOB_RANKFILE", "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_SIZE"], "2"
    ),
}


@pytest.fixture(params=_JOBS)
def cluster_job(request, monkeypatch, tmp_path):
    """The variables of a scheduler's job, in a folder where another job left its checkpoint."""
    for name, value in _JOBS[request.param].items():
        monkeypatch.setenv(name, value)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another job's")
    monkeypatch.chdir(tmp_path)
