"""How an image reaches the network: resized whole, or as tiles."""

from dataclasses import dataclass, replace
from typing import Any

from pfdetr.data.depth import Colours
from pfdetr.errors import PFDETRError

STRIDE = 32
ALWAYS_WHOLE = 2048  # no image up to this side counts as huge


@dataclass(frozen=True)
class View:
    """A graph's `input:` block, as a checkpoint remembers it, and two settings that it does not hold."""

    imgsz: int | list[int]
    tile: int
    tile_scale: float
    overlap: float
    bands: int | list[int] | None
    levels: float | list[float] | None = None
    gsd: float | None = None
    whole_limit: int | None = None  # an image with a longer side is tiled even without `tile`

    @classmethod
    def choose(cls, remembered: dict[str, Any], given: dict[str, Any]) -> "View":
        """Override what a model remembers with what the user gave, refusing what would have no effect."""
        view = cls(**{name: given.get(name, value) for name, value in remembered.items()}, gsd=given.get("gsd"))
        if isinstance(view.imgsz, list) and len(view.imgsz) > 2:
            raise PFDETRError(f"imgsz={view.imgsz}: expected one side, or [height, width].")
        if view.gsd and ("tile_scale" in given or given.get("tile") == 0):
            raise PFDETRError("gsd= sets the scale of tiles, so it goes with neither tile_scale= nor tile=0.")
        if view.gsd and not view.tile:
            view = view.tiled()
        if view.tile and "imgsz" in given and replace(view, tile=0).input_size != view.input_size:
            whose = "" if "tile" in given else ", which this model uses"
            raise PFDETRError(
                f"imgsz has no effect with tiles of {view.tile}{whose}. "
                "Set tile= and tile_scale=, or add tile=0 for whole images."
            )
        if not view.tile and (idle := [name for name in ("tile_scale", "overlap") if name in given]):
            raise PFDETRError(f"{idle[0]} has no effect without tiles. Set tile= too.")
        return replace(view, tile=_round_up(view.tile))

    @property
    def input_size(self) -> tuple[int, int]:
        """The width and height of the network's input."""
        sides = [self.tile] if self.tile else self.imgsz if isinstance(self.imgsz, list) else [self.imgsz]
        return _round_up(sides[-1]), _round_up(sides[0])

    @property
    def colours(self) -> Colours:
        bands = [self.bands] if isinstance(self.bands, int) else self.bands
        if self.levels is None:
            return Colours(bands)
        ends = self.levels if isinstance(self.levels, list) else [0, self.levels]
        if len(ends) != 2 or ends[0] >= ends[1]:
            raise PFDETRError(f"levels={self.levels}: expected black,white with black the lower, or white alone.")
        return Colours(bands, (ends[0], ends[1]))

    def tiled(self) -> "View":
        return replace(self, tile=max(self.input_size))

    def guarding(self, longest_trained: int) -> "View":
        """Tile what is far larger than any image that the model has been shrinking."""
        return replace(self, whole_limit=max(ALWAYS_WHOLE, 2 * longest_trained, 2 * max(self.input_size)))

    def remembered(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("imgsz", "tile", "tile_scale", "overlap", "bands", "levels")}


def _round_up(side: int) -> int:
    return -(-side // STRIDE) * STRIDE
