"""A run reads and hashes its own copy of each input, so that no file can change between the two."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from popmask.core.errors import TransientError
from popmask.core.storage.locations import Location, make_folder, owner_only, remove
from popmask.methods.settings import DataConfig, Generated
from popmask.release.attempts import attempt_of, record_inputs
from popmask.release.store import Run
from popmask.tables.database.connecting import copy_selection, with_kinds_of
from popmask.tables.files import file_digest, file_name, files_under, inside, is_hidden, opened

_BLOCK = 2**23


@contextmanager
def snapshots(run: Run, password: str | None = None) -> Iterator[DataConfig]:
    """Gives the data section to read the source by. That copy has the identifiers, so it goes when the block ends.

    The other copies last as long as the work folder, and from here on the run's config names them.
    """
    config, attempt = run.given_config(), attempt_of(run)
    data, expected = config.data, attempt.files if attempt else []
    run.forget_copies()
    with ExitStack() as cleanup:
        others = [*([data.target] if isinstance(data.target, str) else []), *config.files]
        copies = [(location, run.copy_of(number, location)) for number, location in enumerate(others)]
        digests = []
        if not isinstance(source := data.source, Generated):
            folder = run.copies / "source"
            if not isinstance(folder, Path) and config.engine != "dask":  # only workers need it in the store
                folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="popmask-")))
            cleanup.callback(remove, folder)
            own = folder / (data.title or "source")
            data = data.model_copy(update={"source": str(own)})
            if isinstance(source, str):
                copies.insert(0, (source, own))
            else:
                with owner_only(own) as draft, draft.open("wb") as file:
                    copied = copy_selection(source, file, password)
                digests.append(copied.digest)
                if config.methods[0].column_kinds is None:  # or no row may have a say in a column's type
                    data = with_kinds_of(copied, data)
        for at, (location, copy) in enumerate(copies, len(digests)):
            digests.append(_copied(location, copy, expected[at : at + 1]))
        record_inputs(run, digests)
        run.use_copies(others)
        yield data


def _copied(location: str, copy: Location, expected: list[str]) -> str:
    """The copy's digest. Two readings must agree, since one may have caught the file half written."""
    if (paths := files_under(location)) is None:
        _write(copy, _blocks(location))
    else:
        make_folder(copy)
        for path in paths:  # of a hidden file only the name matters
            _write(copy / path, iter(()) if is_hidden(path) else _blocks(inside(location, path)))
    digest = file_digest(str(copy))
    if digest not in expected and digest != file_digest(location):
        raise TransientError(f"{file_name(location)} changed while it was read. Run again when it is complete.")
    return digest


def _blocks(location: str) -> Iterator[bytes]:
    """A generator, so that a full disk is not blamed on the file that is being read."""
    with opened(location) as file:
        while block := file.read(_BLOCK):
            yield block


def _write(place: Location, blocks: Iterator[bytes]) -> None:
    with owner_only(place) as draft, draft.open("wb") as file:
        file.writelines(blocks)
