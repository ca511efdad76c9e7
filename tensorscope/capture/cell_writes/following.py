"""Follow each library's operations through a cell, and place what they show in the source."""

from dataclasses import replace

from tensorscope.adapters.base.boundary import Boundary
from tensorscope.adapters.base.library import Library
from tensorscope.adapters.base.operations import Chance, Followed, Follower, Spoil, Spot
from tensorscope.adapters.registry import LIBRARIES
from tensorscope.capture.cell_writes.rewriting import Source, in_place, out_of_place
from tensorscope.capture.tracking.tracker import site_at
from tensorscope.model.findings import Site
from tensorscope.model.writes import Rewrite, SpoiledSave


class Following:
    def __init__(self) -> None:
        self._boundary = Boundary("{name}'s operations were not followed: {reason}.")
        self._waiting = [each for each in LIBRARIES.values() if each.follow is not None]
        self._followers: dict[Library, Follower] = {}
        self._followed: list[Followed] = []
        self._source = Source()

    def catch_up(self) -> None:
        """Start on the libraries that have been imported by now."""
        for library in [each for each in self._waiting if each.is_loaded()]:
            self._waiting.remove(library)
            with self._boundary.around(library):
                assert library.follow is not None
                self._followers[library] = library.follow()

    def stop(self) -> None:
        while self._followers:
            library, follower = self._followers.popitem()
            with self._boundary.around(library):
                self._followed.append(follower.stop())

    def report(self) -> tuple[tuple[SpoiledSave, ...], tuple[Rewrite, ...], tuple[str, ...]]:
        spoiled: dict[Site, SpoiledSave] = {}
        for spoil in (each for followed in self._followed for each in followed.spoils):
            found = self._spoiled(spoil)
            # One line may spoil many values, as an optimizer's step does.
            if found.site not in spoiled or found.was_reached > spoiled[found.site].was_reached:
                spoiled[found.site] = found
        chances = (each for followed in self._followed for each in followed.chances)
        rewrites = sorted(filter(None, map(self._rewrite, chances)), key=lambda r: -r.saved_bytes)
        notes = [note for followed in self._followed for note in followed.notes]
        return tuple(spoiled.values()), tuple(rewrites), (*notes, *self._boundary.notes)

    def _spoiled(self, spoil: Spoil) -> SpoiledSave:
        source, fix = out_of_place(self._source.at(spoil.spot))
        fix = None if spoil.is_update else fix
        saved_at = None if spoil.saved_at is None else _site(spoil.saved_at)
        site = _site(spoil.spot)
        return SpoiledSave(
            site, source, spoil.saved_by, saved_at, spoil.raises, spoil.was_reached, fix
        )

    def _rewrite(self, chance: Chance) -> Rewrite | None:
        change = in_place(self._source.at(chance.spot), chance)
        if change is None:
            return None
        is_setting = chance.layer is not None
        return Rewrite(_site(chance.spot), *change, is_setting, chance.runs, chance.nbytes)


def _site(spot: Spot) -> Site:
    lines = (line for start, end, line in spot.code.co_lines() if start <= spot.offset < end)
    function = None if spot.code.co_name == "<module>" else spot.code.co_qualname
    return replace(site_at(spot.file, next(lines, 0) or 0, "") or Site(), function=function)
