"""Steering a car, after Pomerleau's ALVINN.

A 30×32 retina feeds 5 hidden units and 30 outputs, which run from a hard left turn to a hard right. The target is a
bump over the outputs, at the turn that a teacher would take, and the network steers by the centre of its own bump.

A good driver is never far from the centre line, and so never shows the way back to it. The training views are
therefore taken from cars that are off centre and askew. The network then drives a road that it has not seen, from the
retina alone.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from plumbing import draw_units, save, set_up
from road import LANE_WIDTH, LEEWAY, RETINA, Car, Road, Values

import bp_torch as bp

SIZES = [30 * 32, 5, 30]
TURNS = np.linspace(0.15, -0.15, SIZES[-1])  # the curvature that each output stands for, in 1/m
BUMP_WIDTH = 0.02  # about two outputs
LOOK_AHEAD, STEP, JOURNEY = 8.0, 0.5, 250.0  # in metres


def teacher(road: Road, car: Car) -> float:
    """The curvature of the arc from the car to the centre line some way ahead. It knows the map."""
    x = car.position.real + LOOK_AHEAD * np.cos(road.heading(car.position.real))
    goal = (road.centre(x) - car.position) * np.exp(-1j * car.heading)
    return float(2 * goal.imag / abs(goal) ** 2)


def bump(curvature: float) -> Values:
    return np.exp(-0.5 * ((TURNS - curvature) / BUMP_WIDTH) ** 2)


def centre_of_bump(outputs: Values) -> float:
    """The centre of mass around the highest output. Stray activity further off would drag it aside."""
    near = np.abs(TURNS - TURNS[outputs.argmax()]) < 2.5 * BUMP_WIDTH
    return float(np.average(TURNS[near], weights=outputs[near]))


def as_input(retina: Values) -> Values:
    """One row, with the brightness and contrast of the day taken out."""
    return ((retina - retina.mean()) / retina.std()).ravel()


def train(net: bp.Network, rng: np.random.Generator) -> None:
    X, Y = [], []
    for road in [Road(rng) for _ in range(100)]:
        for _ in range(20):
            car = road.place_car(rng.uniform(0, JOURNEY), offset=rng.uniform(-1.5, 1.5), skew=rng.uniform(-0.2, 0.2))
            X.append(as_input(road.view(car)))
            Y.append(bump(teacher(road, car)))
    bp.fit(net, np.array(X), np.array(Y), lam=10.0, iterations=60)


class Moment(NamedTuple):
    car: Car
    offset: float
    retina: Values
    outputs: Values


def drive(road: Road, driver: Callable[[Values], Values]) -> list[Moment]:
    """To the end of the journey, or until a wheel leaves the road. The driver is given nothing but the retina."""
    car = road.place_car(0)
    trip: list[Moment] = []
    while len(trip) * STEP <= JOURNEY and (not trip or abs(trip[-1].offset) <= LEEWAY):
        retina = road.view(car)
        outputs = driver(retina)
        trip.append(Moment(car, float(road.offset(car.position)), retina, outputs))
        car = car.after(STEP, centre_of_bump(outputs))
    return trip


class Score(NamedTuple):
    metres: float
    largest_offset: float


def score(trip: list[Moment]) -> Score:
    return Score((len(trip) - 1) * STEP, max(abs(moment.offset) for moment in trip))


def main(argv: list[str] | None = None) -> dict[str, Score]:
    out, seed = set_up(__doc__, argv)
    rng = np.random.default_rng(seed)
    net = bp.Network(SIZES, seed=seed)

    def network(retina: Values) -> Values:
        return net(as_input(retina)[None])[0].detach().double().numpy()

    unseen = Road(rng)
    trips = {"Fixed wheel": drive(unseen, lambda retina: bump(0)), "Untrained network": drive(unseen, network)}
    train(net, rng)
    trips["Trained network"] = drive(unseen, network)

    scores = {name: score(trip) for name, trip in trips.items()}
    for name, (metres, offset) in scores.items():
        ending = "left the lane" if offset > LEEWAY else f"was at most {offset:.2f} m off centre, of {LEEWAY} m allowed"
        print(f"{name:17} drove {metres:3.0f} m and {ending}")
    save(draw(net, trips), out / "steering.png")
    animate(unseen, trips["Trained network"], out / "steering.gif")
    return scores


# Drawing


def draw(net: bp.Network, trips: dict[str, list[Moment]]) -> Figure:
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=[4, 5]).flat
    offsets = top.subplots()
    offsets.axhspan(-LEEWAY, LEEWAY, color="0.92", label="In the lane")
    for name, trip in trips.items():
        offsets.plot(STEP * np.arange(len(trip)), [moment.offset for moment in trip], label=name)
    offsets.set(xlabel="distance driven on the unseen road (m)", ylabel="left of centre (m)", ylim=(-1.4, 1.4))
    top.legend(loc="outside right center", frameon=False)

    inward, outward = (layer.weight.detach() for layer in net.layers)
    units = bottom.subplot_mosaic([["in"] * len(inward), [str(j) for j in range(len(inward))]], height_ratios=[5, 2])
    draw_units(units["in"], inward.reshape(-1, *RETINA), columns=len(inward))
    units["in"].set_title("Each hidden unit's weights from the retina, and to the outputs", fontsize="medium")
    limit = 1.1 * float(outward.abs().max())
    for j, weights in enumerate(outward.T.numpy()):
        units[str(j)].bar(range(len(TURNS)), weights, width=1, color=np.where(weights > 0, "tab:red", "tab:blue"))
        units[str(j)].set(ylim=(-limit, limit), ylabel="" if j else "weight")
        units[str(j)].tick_params(labelleft=j == 0)
        label_outputs(units[str(j)])
    return figure


def label_outputs(axes: Axes) -> None:
    axes.set_xticks([3, 14.5, 26], ["left", "ahead", "right"])


def animate(road: Road, trip: list[Moment], path: Path) -> None:
    figure = Figure(figsize=(7, 4.4), dpi=80, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    axes = figure.subplot_mosaic([["map", "map"], ["retina", "outputs"]], height_ratios=[4, 5])

    x = np.linspace(-5, trip[-1].car.position.real + 5, 500)
    kerbs = road.centre(x) + np.multiply.outer([1j, -1j], LANE_WIDTH / 2 * np.exp(1j * road.heading(x)))
    outline = np.concatenate([kerbs[0], kerbs[1, ::-1]])
    axes["map"].fill(outline.real, outline.imag, color="0.7", linewidth=0)
    axes["map"].set(title="An unseen road", xlabel="x (m)", ylabel="y (m)", aspect="equal", adjustable="datalim")
    axes["retina"].set(title="The retina", xticks=[], yticks=[])
    axes["outputs"].set(title="The outputs, and their reading", ylabel="h(x)", xlim=(-0.5, 29.5), ylim=(0, 1))
    label_outputs(axes["outputs"])
    (track,) = axes["map"].plot([], [], "o-", color="tab:red", linewidth=1, markersize=5, markevery=[-1])
    retina = axes["retina"].imshow(trip[0].retina, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    outputs = axes["outputs"].stairs(trip[0].outputs, np.arange(31) - 0.5, fill=True)
    reading = axes["outputs"].axvline(color="tab:red")

    # The rest is drawn once, and only these for each frame.
    moving = [track, retina, outputs, reading]
    for artist in moving:
        artist.set_animated(True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    positions = np.array([moment.car.position for moment in trip])
    frames = []
    for now in range(0, len(trip), 7):
        track.set_data(positions[: now + 1].real, positions[: now + 1].imag)
        retina.set_data(trip[now].retina)
        outputs.set_data(trip[now].outputs)
        reading.set_xdata([np.interp(-centre_of_bump(trip[now].outputs), -TURNS, range(len(TURNS)))])
        canvas.restore_region(background)
        for artist in moving:
            figure.draw_artist(artist)
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    palette = frames[-1].quantize(32, Image.Quantize.MAXCOVERAGE)  # a few colours keep the file small
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(path, save_all=True, append_images=rest, duration=100, loop=0)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
