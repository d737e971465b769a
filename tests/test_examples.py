"""The examples obey conservation laws, agree with their uncompiled forms and draw their pictures."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.image import imread

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(scope="module")
def galaxies():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / "galaxies.py")))


@pytest.fixture(scope="module")
def material_points():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / "material_points.py")))


def test_galaxies_keep_their_energy_and_angular_momentum_as_they_fall_together(galaxies):
    position, velocity, mass = galaxies.two_galaxies(stars=30)
    energy, spin = galaxies.energy(position, velocity, mass), mass @ np.cross(position, velocity)
    distance = np.linalg.norm(position[0])
    galaxies.advance(position, velocity, mass, 300)
    assert np.linalg.norm(position[0]) < 0.5 * distance
    assert galaxies.energy(position, velocity, mass) == pytest.approx(energy, rel=1e-3)
    np.testing.assert_allclose(mass @ np.cross(position, velocity), spin, atol=1e-12)


def test_blocks_collide_and_only_gravity_changes_their_momentum(material_points):
    position, velocity, gradient, deformation = material_points.two_blocks()
    steps, start, first = 400, velocity.mean(axis=0), velocity[:, 0] > 0
    material_points.advance(position, velocity, gradient, deformation, steps)
    fall = np.array([0, material_points.GRAVITY * steps * material_points.TIME_STEP])
    np.testing.assert_allclose(velocity.mean(axis=0), start - fall, atol=1e-9)
    assert velocity[first, 0].mean() < 1
    assert 0.3 < np.linalg.det(deformation).min() < 0.95


def test_material_points_move_as_they_do_uncompiled(material_points):
    state = [each[:100] for each in material_points.two_blocks()]
    state[1] += np.random.default_rng(0).standard_normal((100, 2))
    expected = [each.copy() for each in state]
    material_points.advance(*state, 3)
    material_points.advance.__wrapped__(*expected, 3)
    for got, want in zip(state, expected):
        np.testing.assert_allclose(got, want, atol=1e-10)


@pytest.mark.parametrize("name", ["galaxies", "material_points"])
def test_a_picture_is_drawn(name, request, tmp_path):
    picture = tmp_path / "picture.png"
    request.getfixturevalue(name).main([str(picture), "--steps", "2"])
    red, _, blue, _ = imread(picture).transpose(2, 0, 1)
    assert (red - blue > 0.3).sum() > 500
    assert (blue - red > 0.3).sum() > 500
