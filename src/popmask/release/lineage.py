"""The order of a release's versions, among which some are revisions of others."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from popmask.core.editions import edition_order


class Version(Protocol):
    """As a ledger's entry and a manifest both describe it."""

    @property
    def version(self) -> str: ...
    @property
    def edition(self) -> str | None: ...
    @property
    def replaces(self) -> str | None: ...
    @property
    def original(self) -> str | None: ...


_Version = TypeVar("_Version", bound=Version)


def version_order(version: str) -> tuple[str, int]:
    stamp, _, count = version.partition("-")
    return stamp, int(count or 1)


def in_order(versions: Iterable[_Version]) -> list[_Version]:
    """By edition, with each revision straight after what it replaces. So the last is `latest`."""
    by_time = sorted(versions, key=lambda each: version_order(each.version))
    editions = {_family(each): edition_order(each.edition) for each in by_time}  # a revision may rename its edition
    return sorted(by_time, key=lambda each: (editions[_family(each)], version_order(_family(each))))


def replacement(version: Version, versions: Iterable[_Version]) -> _Version | None:
    """The newest of these that corrects it, or corrects a later version with its rows."""
    later = [
        each
        for each in versions
        if _family(each) == _family(version)
        and each.replaces
        and version_order(each.replaces) >= version_order(version.version)
    ]
    return max(later, key=lambda each: version_order(each.version), default=None)


def current(versions: Iterable[_Version]) -> list[_Version]:
    """In order, without those that are replaced."""
    ordered = in_order(versions)
    revisions = [each for each in ordered if each.replaces]
    return [each for each in ordered if replacement(each, revisions) is None]


def _family(version: Version) -> str:
    return version.original or version.version
