"""A road, a car and its camera, for steering.py.

Lengths are in metres and angles in radians. A point on the ground is a complex number x + iy, so that multiplying by
exp(iθ) turns it by θ. Left is positive.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Points = NDArray[np.complex128]

LANE_WIDTH, CAR_WIDTH = 4.0, 1.8
LEEWAY = (LANE_WIDTH - CAR_WIDTH) / 2  # any further from the centre line, and a wheel is off the road
RETINA = (30, 32)
CAMERA_HEIGHT, CAMERA_PITCH, FOCAL_LENGTH = 3.0, 0.48, 22.0  # the last is in pixels


class Car(NamedTuple):
    position: complex
    heading: float

    def after(self, distance: float, curvature: float) -> "Car":
        """The car rolls along an arc, without slipping. Its wheel sets the curvature, which is 1 / radius."""
        turn = curvature * distance
        return Car(self.position + distance * np.exp(1j * (self.heading + turn / 2)), self.heading + turn)


class Road:
    """One lane that winds along the x axis, with bends, shades and shadows of its own."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.frequencies = 2 * np.pi / rng.uniform([45, 80, 150], [70, 130, 250])
        self.amplitudes = rng.uniform(0.2, 0.35, 3) / self.frequencies
        self.phases = rng.uniform(0, 2 * np.pi, 3)
        self.tarmac, self.verge, self.sky = rng.uniform([0.15, 0.5, 0.85], [0.35, 0.7, 1.0])
        self.shadow_waves = rng.normal(0, 0.5, 4) + 1j * rng.normal(0, 0.5, 4)

    def centre(self, x: Values | float) -> Points:
        """The point of the centre line at each x."""
        return x + 1j * np.sin(np.multiply.outer(x, self.frequencies) + self.phases) @ self.amplitudes

    def heading(self, x: Values | float) -> Values:
        slope = np.cos(np.multiply.outer(x, self.frequencies) + self.phases) @ (self.amplitudes * self.frequencies)
        return np.arctan(slope)

    def offset(self, points: Points | complex) -> Values:
        """How far left of the centre line each point is, taking the line to be straight nearby."""
        return np.imag(points - self.centre(points.real)) * np.cos(self.heading(points.real))

    def place_car(self, x: float, offset: float = 0.0, skew: float = 0.0) -> Car:
        heading = float(self.heading(x))
        return Car(complex(self.centre(x) + offset * 1j * np.exp(1j * heading)), heading + skew)

    def view(self, car: Car) -> Values:
        """The retina, from 0 for black to 1 for white."""
        ground = car.position + GROUND * np.exp(1j * car.heading)
        # An edge is blurred over one pixel, which covers more ground the further away it is.
        on_verge = np.clip(0.5 + (np.abs(self.offset(ground)) - LANE_WIDTH / 2) * FOCAL_LENGTH / DEPTH, 0, 1)
        shadows = np.sin(np.multiply.outer(ground, self.shadow_waves).real).mean(-1) * np.exp(-DEPTH / 30)
        image = np.full(RETINA, self.sky)
        image[-len(GROUND) :] = (self.tarmac + (self.verge - self.tarmac) * on_verge) * (1 + 0.4 * shadows)
        return np.clip(image + self.rng.normal(0, 0.04, RETINA), 0, 1)


def trace_pixels() -> tuple[Points, Values]:
    """Where each pixel below the horizon meets the ground, as ahead + i·left of the car, and its depth."""
    down, right = ((np.arange(pixels) - (pixels - 1) / 2) / FOCAL_LENGTH for pixels in RETINA)
    down = down[down > -np.tan(CAMERA_PITCH), None]
    depth = CAMERA_HEIGHT / (np.sin(CAMERA_PITCH) + down * np.cos(CAMERA_PITCH))
    return depth * (np.cos(CAMERA_PITCH) - down * np.sin(CAMERA_PITCH) - 1j * right), depth


GROUND, DEPTH = trace_pixels()
