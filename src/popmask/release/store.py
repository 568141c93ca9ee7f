"""The output folder: OUT/private for the holder alone, and OUT/public for recipients."""

import errno
import hashlib
import itertools
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa

from popmask.config import Config
from popmask.errors import InputError, PopmaskError
from popmask.randomness import Streams, fresh_seed
from popmask.release.record import RunRecord
from popmask.tables.frames import content_hash

_STAMP = "%Y%m%dT%H%M%SZ"
_KEY_BYTES = 32


@dataclass(frozen=True)
class Run:
    """A reference to one run's private folder, OUT/private/NAME/RUN. Tasks pass this, never data."""

    folder: Path

    @classmethod
    def start(cls, out: Path, config: Config) -> "Run":
        started = datetime.now(UTC)
        run = cls(out.resolve() / "private" / config.name / f"{started:{_STAMP}}-{secrets.token_hex(3)}")
        make_private(out, run.work, run.folder / "candidates")
        seed = fresh_seed() if config.seed is None else config.seed
        run.write_text("seed.json", json.dumps({"format_version": 1, "seed": seed}))
        run.write_text("work/config.json", config.model_dump_json())
        run.save(RunRecord(name=config.name, run=run.folder.name, started=started))
        return run

    @property
    def work(self) -> Path:
        """What the stages hand each other, including a copy of the source. Removed when the run ends."""
        return self.folder / "work"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def releases(self) -> Path:
        return self.folder.parents[2] / "public" / self.folder.parent.name

    def candidate_file(self, label: str) -> Path:
        return self.folder / "candidates" / f"{label}.parquet"

    def model_file(self, label: str) -> Path:
        return self.folder / "models" / f"{label}.parquet"

    def config(self) -> Config:
        return Config.model_validate(json.loads((self.work / "config.json").read_bytes()))

    def record(self) -> RunRecord:
        return RunRecord.model_validate_json((self.folder / "metrics.json").read_bytes())

    def save(self, record: RunRecord) -> None:
        self.write_text("metrics.json", record.model_dump_json(indent=2))

    @contextmanager
    def editing(self) -> Iterator[RunRecord]:
        record = self.record()
        yield record
        self.save(record)

    def write_text(self, name: str, text: str) -> None:
        with owner_only(self.folder / name) as path:
            path.write_text(text, encoding="utf-8")

    def put_table(self, name: str, table: pa.Table) -> None:
        with owner_only(self.work / f"{name}.arrow") as path, pa.ipc.new_file(str(path), table.schema) as file:
            file.write_table(table)

    def has_table(self, name: str) -> bool:
        return (self.work / f"{name}.arrow").exists()

    def table(self, name: str) -> pa.Table:
        with pa.OSFile(str(self.work / f"{name}.arrow")) as file:
            return pa.ipc.open_file(file).read_all()

    def derive_streams(self, source: pa.Table) -> None:
        """Fix the run's randomness from its seed, the source, the store's key and what is being masked."""
        # Two markings under one permutation would give each other away.
        job = self.config().model_dump_json(include={"marking": True, "rows": True, "data": {"weight", "unit"}})
        self.write_text("work/streams", self._derive(content_hash(source) + job.encode()).secret.hex())

    def source_generator(self) -> np.random.Generator:
        return self._derive(b"").generator("source")

    def _derive(self, source_hash: bytes) -> Streams:
        seed = json.loads((self.folder / "seed.json").read_bytes())["seed"]
        return Streams.derive(seed, source_hash, _store_key(self.folder.parents[1]))

    def streams(self) -> Streams:
        return Streams(bytes.fromhex((self.work / "streams").read_text()))

    def clean_up(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)


def make_private(out: Path, *folders: Path) -> None:
    """Make these folders, and those between them and `out`, for their owner alone."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        for folder in sorted(
            {step for end in folders for step in (end, *end.parents) if out.resolve() in step.parents}
        ):
            folder.mkdir(mode=0o700, exist_ok=True)
            folder.chmod(0o700)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from None


@contextmanager
def owner_only(path: Path) -> Iterator[Path]:
    """A file to write, which takes the given path only when it is complete."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=".")
    os.close(handle)
    try:
        yield Path(name)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def free_versions(releases: Path, now: datetime) -> Iterator[str]:
    """Version names that sort by time and are not taken."""
    for attempt in itertools.count(1):
        version = f"{now:{_STAMP}}" + f"-{attempt}" * (attempt > 1)
        if not (releases / version).exists():
            yield version


def move_into_place(staged: Path, destination: Path) -> bool:
    """Make a finished folder appear at once. False if another run took that name first."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    for path in staged.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        path.chmod(0o444)
    staged.chmod(0o755)
    try:
        staged.rename(destination)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        if error.errno != errno.EXDEV:
            raise
        # The public folder is on another device, and only a rename within that one is atomic.
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".") as hidden:
            nearby = shutil.copytree(staged, Path(hidden) / "release", copy_function=shutil.copyfile)
            return move_into_place(nearby, destination)
    return True


def _store_key(private: Path) -> bytes:
    path = private / ".key.json"
    if not path.exists():
        draft = private / f".key-{secrets.token_hex(8)}"
        with owner_only(draft) as file:
            file.write_text(json.dumps({"format_version": 1, "key": secrets.token_hex(_KEY_BYTES)}))
        with suppress(FileExistsError):  # another run made it first
            path.hardlink_to(draft)
        draft.unlink()
    with suppress(ValueError, KeyError, TypeError):
        if len(key := bytes.fromhex(json.loads(path.read_bytes())["key"])) == _KEY_BYTES:
            return key
    raise PopmaskError(f"{path} is damaged. Restore it, or delete it to have a new key made.")
