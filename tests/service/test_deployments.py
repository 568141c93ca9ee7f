from concurrent.futures import ThreadPoolExecutor

import pytest
from prefect import get_client
from prefect.states import Running

from popmask.cli.service.deployments import deploy_releases
from popmask.cli.service.worker import close_runs_of
from popmask.release.catalogue import read_catalogue
from popmask.release.ledger.entries import Act
from popmask.release.review import approve
from popmask.release.store import Run, Store
from tests.service.running import write_config

pytestmark = pytest.mark.xdist_group("work pools")
NIGHTLY = {"schedule": {"cron": "0 3 * * *"}}


@pytest.fixture
def client(prefect_server):
    with get_client(sync_client=True) as client:
        yield client
        for deployment in client.read_deployments():
            client.delete_deployment(deployment.id)
        for pool in client.read_work_pools():
            client.delete_work_pool(pool.name)


@pytest.fixture
def deploy(client, tmp_path):
    def deploy():
        deploy_releases(client, read_catalogue(tmp_path / "configs"))
        return {deployment.name: deployment for deployment in client.read_deployments()}

    return deploy


def test_what_was_set_in_the_ui_outlasts_a_typo_and_a_redeploy(client, deploy, tmp_path, survey):
    config = write_config(tmp_path, "job", survey[:5], methods=["swap", "resample"], **NIGHTLY)
    write_config(tmp_path, "other", survey[:5])
    job = deploy()["job"]
    settings = {"concurrency_limit": 1, "parameters": {"dry_run": True, "methods": ["swap", "resample"]}}
    client.request("PATCH", f"/deployments/{job.id}", json=settings)

    config.write_text("data: [")
    assert deploy()["job"].id == job.id
    client.update_deployment_schedule(job.id, job.schedules[0].id, active=False)
    config.unlink()
    (tmp_path / "configs/other.yaml").unlink()
    assert {"job", "other"} & deploy().keys() == {"job"}

    write_config(tmp_path, "job", survey[:5], methods=["swap"], **NIGHTLY)
    deployed = deploy()
    job = deployed["job"]
    assert ([schedule.active for schedule in job.schedules], job.global_concurrency_limit.limit) == ([False], 1)
    assert job.parameters == {"dry_run": True, "methods": ["swap"]}
    assert deployed["held-run"].work_pool_name != job.work_pool_name


def test_runs_past_the_first_page_are_tidied_too(client, deploy, tmp_path, survey, monkeypatch):
    write_config(tmp_path, "job", survey[:5])
    job = deploy()["job"]
    running = [
        client.create_flow_run_from_deployment(job.id, state=Running(), labels={"prefect.worker.name": "gone"})
        for _ in range(5)
    ]
    read = type(client).read_flow_runs
    monkeypatch.setattr(type(client), "read_flow_runs", lambda self, **query: read(self, **query, limit=2))
    close_runs_of("gone")
    assert all(client.read_flow_run(run.id).state.is_crashed() for run in running)


def test_an_approval_does_not_wait_for_a_later_run_of_its_name(mask_survey, survey):
    held = mask_survey(survey[:500], publish={"approval": "required"})
    with ThreadPoolExecutor(1) as pool, Store.at(held.out).name_locked("test"):
        approval = pool.submit(approve, Run(held.run), Act())
        assert approval.result(120).is_released  # the limit only keeps a broken test from hanging
