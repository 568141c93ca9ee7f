"""What a run was made from, and the private folder that keeps this for as long as its version exists."""

import hashlib
import hmac
import json
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from popmask.core.errors import PopmaskError
from popmask.core.storage.locations import Location, copy, read_bytes, sha256_of, write_text
from popmask.release.ledger.entries import Entry
from popmask.release.record import CandidateRecord
from popmask.release.store import PAIRING, SEED, Run, Store
from popmask.tables.database.spec import Selection

PROVENANCE = "provenance.json"
NOT_KEPT = "its provenance was not kept"
# They reach the rows or the verdict through a direct dependency.
_INDIRECT = ("dask", "joblib", "patsy")


class InputFile(BaseModel):
    role: Literal["source", "target", "method"]
    location: str
    sha256: str


class Software(BaseModel):
    version: str
    commit: str | None
    """Where it runs from a checkout, or was installed from one."""
    python: str
    libraries: dict[str, str]

    def changes_since(self, earlier: "Software") -> list[str]:
        def listed(software: Software) -> dict[str, str | None]:
            own = {"popmask": software.version, "popmask's commit": software.commit, "Python": software.python}
            return own | software.libraries

        before, now = listed(earlier), listed(self)
        return [f"{name} was {before[name]} and is {now.get(name)}" for name in before if before[name] != now.get(name)]


class Provenance(BaseModel):
    format_version: Literal[1] = 1
    run: str
    started_by: str | None
    inputs: list[InputFile]
    config: dict[str, Any]
    """Resolved, with every default, and without the seed."""
    is_seeded: bool
    """Whether the config gave the seed. It is in seed.json either way."""
    key_check: str
    """Tells which of the store's keys was used."""
    software: Software
    candidate: str | None = None
    """The label of the one that was published. A reissue has none."""
    candidate_sha256: str | None = None
    pairing_sha256: str | None = None

    @property
    def source(self) -> InputFile | None:
        """None for a generated one."""
        return next((file for file in self.inputs if file.role == "source"), None)


def record_provenance(run: Run, digests: list[str]) -> None:
    """`digests` are of the inputs as the run read them."""
    config = run.given_config()
    source = config.data.source.location if isinstance(config.data.source, Selection) else config.data.source
    named = [("source", source), ("target", config.data.target), *(("method", f) for f in config.files)]
    files = [{"role": role, "location": place} for role, place in named if isinstance(place, str)]
    provenance = Provenance(
        run=run.id,
        started_by=run.record().started_by,
        inputs=[InputFile.model_validate(file | {"sha256": sha}) for file, sha in zip(files, digests, strict=True)],
        config=config.model_dump(mode="json", exclude={"seed"}),
        is_seeded=config.seed is not None,
        key_check=key_check(run.store),
        software=this_software(),
    )
    save_provenance(provenance, run.folder)


def keep_provenance(run: Run, entry: Entry, chosen: CandidateRecord | None) -> None:
    """Put the run's provenance, seed and pairing into its version's own folder. A reissue has no candidate."""
    provenance, folder = provenance_in(run.folder), run.store.ledger.provenance_folder(entry)
    assert provenance  # which was written when the source was read
    if chosen:
        provenance.candidate, provenance.candidate_sha256 = chosen.label, chosen.sha256
        if (pairing := run.scratch(chosen.label) / PAIRING).exists():
            copy(pairing, folder / PAIRING)
            provenance.pairing_sha256 = sha256_of(pairing)
    copy(run.folder / SEED, folder / SEED)
    save_provenance(provenance, folder)


def key_check(store: Store) -> str:
    return hmac.digest(store.key, b"provenance", hashlib.sha256).hex()[:16]


def save_provenance(provenance: Provenance, folder: Location) -> None:
    write_text(folder / PROVENANCE, provenance.model_dump_json(indent=2))


def provenance_in(folder: Location) -> Provenance | None:
    """That of a run's folder, or of a version's `provenance_folder`."""
    try:
        return Provenance.model_validate_json(read_bytes(folder / PROVENANCE))
    except FileNotFoundError:
        return None
    except ValidationError:
        raise PopmaskError(f"{folder / PROVENANCE} is damaged, or is from a newer popmask.") from None


@cache
def this_software() -> Software:
    required = [line for line in metadata.requires("popmask") or () if "extra ==" not in line]
    libraries = {}
    for name in sorted({*(re.split(r"[^\w.-]", line)[0] for line in required), *_INDIRECT}):
        with suppress(metadata.PackageNotFoundError):
            libraries[name] = metadata.version(name)
    version, python = metadata.version("popmask"), platform.python_version()
    return Software(version=version, commit=_commit(), python=python, libraries=libraries)


def _commit() -> str | None:
    """With -dirty after it where the checkout has changes."""

    def git(*arguments: str) -> str:
        folder = Path(__file__).parent
        return subprocess.check_output(["git", *arguments], cwd=folder, text=True, stderr=subprocess.DEVNULL).strip()

    with suppress(OSError, subprocess.CalledProcessError):
        if git("ls-files", "__init__.py"):  # or it is only installed inside some other project's checkout
            return git("describe", "--always", "--abbrev=40", "--exclude=*", "--dirty")
    origin = json.loads(metadata.distribution("popmask").read_text("direct_url.json") or "{}")
    return str(origin["vcs_info"]["commit_id"]) if "vcs_info" in origin else None
