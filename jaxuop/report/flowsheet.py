"""A plant as a diagram: the water runs from left to right, pumped lines below it and controllers above."""

from typing import TYPE_CHECKING, Any

from ..physics.formula import names_in
from ..physics.plant import PI, IdealSettler, Inlet, Plant, Pump, Settler, Splitter
from ..physics.plant.layout import Pipe
from ..physics.tank import Tank
from .figures import panels, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Places = dict[str, tuple[float, float]]

_INCHES_PER_COLUMN, _INCHES_PER_ROW = 1.4, 0.85
_WATER, _SLUDGE, _SIGNAL = "#1f5f8b", "#8a5a2b", "#777777"


def draw(plant: Plant) -> "Figure":
    """The diagram of a plant."""
    figure, (axes,) = panels(1)
    places, pumps = _places(plant), plant.of_kind(Pump)
    boxes = {}
    for name, place in places.items():
        text, colour = _caption(plant, name)
        style = {"boxstyle": "round,pad=0.45", "facecolor": colour, "edgecolor": "#444444"}
        boxes[name] = axes.text(*place, plain(text), ha="center", va="center", size=8, bbox=style, zorder=3)

    def arrow(source: str, target: str, leave: int, arrive: int, **style: Any) -> None:
        straight = any(a == b for a, b in zip(places[source], places[target], strict=True))
        bend = "arc3" if straight else f"angle,angleA={leave},angleB={arrive},rad=6"
        ends = {"patchA": boxes[source].get_bbox_patch(), "patchB": boxes[target].get_bbox_patch()}
        props = {"arrowstyle": "-|>", "connectionstyle": bend, "shrinkA": 0, "shrinkB": 0} | ends | style
        axes.annotate("", places[target], places[source], arrowprops=props, zorder=4)

    for source, _, target in plant.layout.pipes:
        sideways = source in pumps or places[source][1] < places[target][1]
        colour = _SLUDGE if pumps.keys() & {source, target} else _WATER
        arrow(source, target, *((0, 90) if sideways else (90, 0)), color=colour)
    for name, controller in plant.of_kind(PI).items():
        for read in {sensed.partition(".")[0] for sensed in names_in(controller.sensor)}:
            arrow(read, name, 90, 0, color=_SIGNAL, linestyle=":")
        arrow(name, controller.moves.partition(".")[0], 0, 90, color=_SIGNAL, linestyle="--")
    columns, rows = zip(*places.values(), strict=True)
    axes.set(xlim=(min(columns) - 0.6, max(columns) + 0.6), ylim=(min(rows) - 0.6, max(rows) + 0.6))
    axes.set_axis_off()
    figure.set_size_inches(
        _INCHES_PER_COLUMN * (max(columns) - min(columns) + 1.2),
        _INCHES_PER_ROW * (max(rows) - min(rows) + 1.2),
    )
    return figure


def _places(plant: Plant) -> Places:
    layout, pumps = plant.layout, plant.of_kind(Pump)
    columns = _columns(layout.pipes, layout.of_kind(Inlet), pumps)
    places: Places = {}

    def put(name: str, row: float) -> None:
        while (columns[name], row) in places.values():
            row -= 1
        places[name] = (columns[name], row)
        for pipe in layout.pipes:
            if pipe.source == name and pipe.target not in pumps and pipe.target not in places:
                put(pipe.target, row)

    for inlet in layout.of_kind(Inlet):
        put(inlet, 0)
    # Each pump has a row of its own, with whatever only it feeds.
    for pump in sorted(pumps, key=lambda name: columns.get(name, 0)):
        put(pump, min(row for _, row in places.values()) - 1)
        onward = next(pipe.target for pipe in layout.pipes if pipe.source == pump)
        ends = (columns[layout.into(pump)[0].source], columns[onward])
        if ends[1] < ends[0]:
            # Half way between two columns, where no signal to it crosses a tank.
            places[pump] = (sum(ends) // 2 + 0.5, places[pump][1])
    for row, (name, controller) in enumerate(plant.controllers.items(), 1):
        sensed = [places.get(read.partition(".")[0], (0, 0))[0] for read in names_in(controller.sensor)]
        places[name] = (max(sensed, default=0) + 0.5, 1 + (row - 1) % 2)
    return places


def _columns(pipes: tuple[Pipe, ...], inlets: list[str], pumps: Any) -> dict[str, float]:
    """Each unit one column after the first that feeds it, by way of pumps only where there is no other."""
    columns: dict[str, float] = {inlets[0]: 0}
    while onward := [pipe for pipe in pipes if pipe.source in columns and pipe.target not in columns]:
        pipe = min(onward, key=lambda pipe: (pipe.source in pumps, pipe.target in pumps))
        columns[pipe.target] = columns[pipe.source] + 1
    while feeding := [pipe for pipe in pipes if pipe.target in columns and pipe.source not in columns]:
        columns[feeding[0].source] = columns[feeding[0].target] - 1
    return {name: 0 for pipe in pipes for name in (pipe.source, pipe.target)} | columns


def _caption(plant: Plant, name: str) -> tuple[str, str]:
    """A unit's text and colour."""
    unit, moved = plant.units.get(name), {controller.moves for controller in plant.of_kind(PI).values()}

    def shown(key: str, units: str) -> str:
        return "controlled" if f"{name}.{key}" in moved else f"{getattr(unit, key):,g} {units}".strip()

    match unit:
        case Tank():
            aerated = bool(unit.kla or unit.oxygen or f"{name}.kla" in moved)
            air = f"\nO₂ {unit.oxygen:g} g/m³" if unit.oxygen else f"\nKLa {shown('kla', '/d')}" * aerated
            return f"{name}\n{unit.volume:,g} m³{air}", "#cfe6f7" if aerated else "#e4ddd0"
        case Settler():
            return f"{name}\n{unit.area:,g} m²\n{unit.layers} layers", "#dcead5"
        case IdealSettler():
            return f"{name}\nideal", "#dcead5"
        case Pump() | Inlet():
            return f"{name}\n{shown('flow', 'm³/d')}", "#fbeed3"
        case Splitter():
            return f"{name}\n{shown('fraction', 'aside')}", "#fbeed3"
        case PI():
            return f"{name}\nPI, setpoint {shown('setpoint', '')}", "#eeeeee"
    return name, "white"
