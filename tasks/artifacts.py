"""What the Prefect UI shows of a run. Statuses alone: effects describe the source, and Prefect is not private."""

import base64
import json
import re
from urllib.parse import quote

from prefect import get_client
from prefect.artifacts import create_image_artifact, create_markdown_artifact, create_table_artifact
from prefect.exceptions import ObjectNotFound

from popmask.release.links import download_links
from popmask.release.pictures import verdict_grid
from popmask.release.record import RunRecord
from popmask.release.store import Run

APPROVAL_DEPLOYMENT = "approve/held-run"


def show_run(run: Run, record: RunRecord) -> None:
    statuses = _statuses(record)
    if statuses:
        rows = [
            {"candidate": label, "check": check, "status": status}
            for label, checks in statuses.items()
            for check, status in checks.items()
        ]
        create_table_artifact(rows, key=_key("verdicts", record), description=record.headline)
        picture = verdict_grid(statuses, record.chosen)
        address = f"data:image/svg+xml;base64,{base64.b64encode(picture.encode()).decode()}"
        create_image_artifact(address, key=_key("picture", record), description="Each check on each candidate.")
    show_outcome(run, record)


def show_outcome(run: Run, record: RunRecord) -> None:
    lines = [record.headline, ""]
    if record.version:
        folder = run.releases / record.version
        links = download_links(folder)
        lines += [f"- [{name}]({url})" for name, url in links.items()] or [f"The release is in `{folder}`."]
        lines += ["", "`popmask verify` checks a download."] * bool(links)
    if record.awaiting:
        held = Run(run.folder.parent / record.awaiting)
        lines += [f"Review `{held.report}` and the files in `{held.staged}`.", "", _how_to_approve(held)]
    else:
        lines += ["", f"The private report is `{run.report}`."]
    create_markdown_artifact("\n".join(lines), key=_key("release", record), description=record.headline)


def _how_to_approve(run: Run) -> str:
    command = f"run `popmask approve {run.folder}`"
    with get_client(sync_client=True) as client:
        try:
            form = f"/v2/deployments/deployment/{client.read_deployment_by_name(APPROVAL_DEPLOYMENT).id}/run"
        except ObjectNotFound:
            return f"Then {command}."
    return f"Then [approve or reject it]({form}?parameters={quote(json.dumps({'run': run.id}))}), or {command}."


def _statuses(record: RunRecord) -> dict[str, dict[str, str]]:
    verdicts = {"source": record.screening} if record.screening is not None else {}
    return {
        label: {"method": "error"} if verdict is None else {check.name: str(check.status) for check in verdict.checks}
        for label, verdict in (verdicts | {c.label: c.verdict for c in record.candidates}).items()
    }


def _key(kind: str, record: RunRecord) -> str:
    return re.sub(r"[^a-z0-9]+", "-", f"{kind}-{record.name}".lower())
