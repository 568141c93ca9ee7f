"""What the Prefect UI shows of a run. Statuses alone: effects describe the source, and Prefect is not private."""

import base64
import json
import re
from urllib.parse import quote

from prefect import get_client
from prefect.artifacts import (
    create_image_artifact,
    create_link_artifact,
    create_markdown_artifact,
    create_table_artifact,
)
from prefect.exceptions import ObjectNotFound

from popmask.release.links import download_links, review_link
from popmask.release.pictures import verdict_grid
from popmask.release.record import RunRecord
from popmask.release.store import Run

APPROVAL_DEPLOYMENT = "approve/held-run"


def link_to_review(run: Run, record: RunRecord) -> None:
    if link := review_link(run.folder):
        create_link_artifact(link, "This run on the review site", key=_key("review", record))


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
    lines = [_literal(record.headline), "", *(f"- {_literal(advice)}" for advice in record.advice), ""]
    if record.version:
        folder = run.releases / record.version
        links = download_links(folder)
        lines += [f"- [{name}]({url})" for name, url in links.items()] or [f"The release is in `{folder}`."]
        lines += ["", "`popmask verify` checks a download."] * bool(links)
    if record.awaiting:
        held = Run(run.folder.parent / record.awaiting)
        lines += [_how_to_review(held)]
    elif link := review_link(run.folder):
        lines += ["", f"The private report is on [the review site]({link})."]
    else:
        lines += ["", f"The private report is `{run.report}`."]
    create_markdown_artifact("\n".join(lines), key=_key("release", record), description=record.headline)


def _how_to_review(run: Run) -> str:
    command, files = f"run `popmask approve {run.folder}`", f"Review `{run.report}` and the files in `{run.staged}`."
    if link := review_link(run.folder):
        return f"[Read its report, and approve or reject it]({link}) on the review site, or {command}."
    with get_client(sync_client=True) as client:
        try:
            form = f"/v2/deployments/deployment/{client.read_deployment_by_name(APPROVAL_DEPLOYMENT).id}/run"
        except ObjectNotFound:
            return f"{files} Then {command}."
    parameters = quote(json.dumps({"run": run.id}))
    return f"{files} Then [approve or reject it]({form}?parameters={parameters}), or {command}."


def _literal(text: str) -> str:
    """As Markdown in which only code is marked up, since a column's name may look like a link or a picture."""
    pieces = re.split(r"(`[^`]*`)", text)
    return "".join(piece if at % 2 else re.sub(r"([\\*_\[\]<>`])", r"\\\1", piece) for at, piece in enumerate(pieces))


def _statuses(record: RunRecord) -> dict[str, dict[str, str]]:
    verdicts = {"source": record.screening} if record.screening is not None else {}
    return {
        label: {"method": "error"} if verdict is None else {check.name: str(check.status) for check in verdict.checks}
        for label, verdict in (verdicts | {c.label: c.verdict for c in record.candidates}).items()
    }


def _key(kind: str, record: RunRecord) -> str:
    return re.sub(r"[^a-z0-9]+", "-", f"{kind}-{record.name}".lower())
