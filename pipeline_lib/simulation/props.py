"""The objects that hands work with. Each stands on its origin, and its spout or tip points along -X."""

from pipeline_lib.simulation.shapes import Shape, ball, box, capsule, cylinder

_STEEL, _BLACK, _WHITE, _WOOD = (0.75, 0.78, 0.82), (0.08, 0.08, 0.09), (0.97, 0.97, 0.95), (0.62, 0.42, 0.2)
_RED, _ORANGE, _YELLOW, _GREEN = (0.88, 0.1, 0.1), (0.95, 0.45, 0.08), (0.98, 0.88, 0.1), (0.12, 0.68, 0.18)
_CYAN, _BLUE, _PURPLE, _PINK = (0.1, 0.78, 0.85), (0.12, 0.25, 0.9), (0.55, 0.15, 0.75), (0.98, 0.4, 0.7)
_CLAY, _SOIL = (0.78, 0.33, 0.16), (0.25, 0.15, 0.08)


def _vessel(radius: float, height: float, colour: tuple[float, float, float]) -> Shape:
    return cylinder((0, 0, 0), (0, 0, height), radius, colour)


PROPS: dict[str, list[Shape]] = {
    "kettle": [_vessel(0.085, 0.18, _RED), capsule((-0.07, 0, 0.1), (-0.15, 0, 0.17), 0.018, _RED)],
    "jug": [_vessel(0.06, 0.22, _CYAN)],
    "mug": [_vessel(0.06, 0.12, _BLUE), capsule((0, 0.08, 0.04), (0, 0.08, 0.08), 0.018, _BLUE)],
    "tea box": [box((0, 0, 0.045), (0.15, 0.1, 0.09), _GREEN)],
    "spoon": [capsule((0.06, 0, 0.02), (-0.15, 0, 0.02), 0.014, _WOOD), ball((-0.17, 0, 0.03), 0.032, _WOOD)],
    "knife": [box((-0.13, 0, 0.03), (0.22, 0.02, 0.06), _STEEL), capsule((0, 0, 0.03), (0.08, 0, 0.03), 0.02, _BLACK)],
    "lemon": [capsule((-0.025, 0, 0.05), (0.025, 0, 0.05), 0.05, _YELLOW)],
    "wheel": [_vessel(0.17, 0.04, _BLACK), _vessel(0.12, 0.05, _STEEL), _vessel(0.03, 0.08, _BLACK)],
    "wrench": [box((-0.06, 0, 0.015), (0.24, 0.04, 0.03), _BLUE), ball((-0.18, 0, 0.03), 0.035, _BLUE)],
    "tube": [
        capsule((-0.13, 0, 0.03), (0, 0.06, 0.03), 0.03, _PURPLE),
        capsule((0, 0.06, 0.03), (0.1, 0, 0.03), 0.03, _PURPLE),
    ],
    "patch": [box((-0.04, 0, 0.015), (0.13, 0.1, 0.03), _ORANGE)],
    "pump": [_vessel(0.035, 0.26, _RED), capsule((0, -0.07, 0.27), (0, 0.07, 0.27), 0.018, _BLACK)],
    "oil can": [_vessel(0.05, 0.14, _YELLOW), capsule((0, 0, 0.14), (-0.1, 0, 0.2), 0.012, _YELLOW)],
    "cloth": [box((-0.03, 0, 0.02), (0.18, 0.15, 0.04), _PINK)],
    "pot": [_vessel(0.09, 0.15, _CLAY), _vessel(0.075, 0.155, _SOIL)],
    "soil bag": [box((0, 0, 0.1), (0.2, 0.14, 0.2), _WHITE), box((0, 0, 0.2), (0.17, 0.11, 0.02), _SOIL)],
    "trowel": [
        box((-0.13, 0, 0.015), (0.14, 0.09, 0.03), _YELLOW),
        capsule((-0.06, 0, 0.02), (0.07, 0, 0.02), 0.02, _YELLOW),
    ],
    "seedling": [
        _vessel(0.035, 0.06, _SOIL),
        ball((-0.03, 0, 0.12), 0.055, _GREEN),
        ball((0.035, 0, 0.16), 0.05, _GREEN),
    ],
    "watering can": [_vessel(0.08, 0.17, _CYAN), capsule((-0.07, 0, 0.06), (-0.2, 0, 0.18), 0.018, _CYAN)],
    "shears": [
        capsule((0.05, 0.04, 0.02), (-0.15, -0.03, 0.02), 0.02, _PURPLE),
        capsule((0.05, -0.04, 0.02), (-0.15, 0.03, 0.02), 0.02, _PURPLE),
    ],
}
