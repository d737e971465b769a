"""Jitted functions in other processes, and in the libraries that put them there."""

import copy
import gc
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from oracle import assert_same, grid

import plait

cloudpickle = pytest.importorskip("cloudpickle")


@plait.jit(strict=True)
def smooth(x):
    result = x.copy()
    result[1:-1] = (x[:-2] + x[1:-1] + x[2:]) / 3
    return result


def python(*arguments, **settings):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_importable_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(smooth)) is pickle.loads(cloudpickle.dumps(smooth)) is copy.deepcopy(smooth)


def test_copies_share_their_variants_but_not_their_closures():
    def scaled_by(factor):
        return plait.jit(lambda x: x * factor, strict=True)

    x, used = grid(20), scaled_by(2.0)
    used(x)
    copies = [pickle.loads(cloudpickle.dumps(each)) for each in (used, scaled_by(3.0))]
    assert_same([each(x) for each in copies], [x * 2, x * 3])
    assert sum(copies[1].cache_info()) == 1
    with pytest.raises(plait.CompileError):
        copies[0](x.astype(object))


def test_copies_share_the_variants_of_a_helper_that_is_not_inlined():
    def helper(x):
        return np.frombuffer((x * 2 + x * x).tobytes())

    data, counts = cloudpickle.dumps(plait.jit(lambda x: helper(x))), []
    for _ in range(3):
        arrived = pickle.loads(data)
        assert_same(arrived(grid(20)), helper(grid(20)))
        counts.append(sum(arrived.cache_info()))
        del arrived
        gc.collect()
    assert counts == [1, 1, 1]


CELL = """
import cloudpickle, numpy as np, plait

class Spring:
    stiffness = 3.0
    def force(self, x):
        if x < 0:
            return 0.0
        return self.stiffness * x

@plait.jit
def ramp(x):
    for _ in range(2):
        x += 1
    return x

@plait.jit(strict=True)
def total(xs, spring=Spring()):
    result = 0.0
    for x in xs:
        result += spring.force(ramp(x))
    return result

open("total.pickle", "wb").write(cloudpickle.dumps(total))
"""
ELSEWHERE = """
import cloudpickle, numpy as np
data = open("total.pickle", "rb").read()
for size in (10, 20, 30):
    total = cloudpickle.loads(data)
    data = cloudpickle.dumps(total)
    print(total(np.arange(size) - 5.0), sum(total.cache_info()))
"""


@pytest.mark.parametrize("origin", ["script", "notebook"])
def test_source_travels_to_a_process_that_has_no_file(tmp_path, origin):
    shell = f"import IPython; IPython.InteractiveShell().run_cell({CELL!r}).raise_error()"
    if origin == "notebook":
        pytest.importorskip("IPython")
    (script := tmp_path / "script.py").write_text(CELL if origin == "script" else shell)
    python(script, cwd=tmp_path, env={**os.environ, "IPYTHONDIR": str(tmp_path)})
    script.unlink()
    assert python("-c", ELSEWHERE, cwd=tmp_path) == "63.0 1\n408.0 1\n1053.0 1\n"


def test_map_blocks_and_map_overlap():
    x = pytest.importorskip("dask.array").from_array(grid(100), chunks=((30, 11, 59),))
    assert_same(x.map_overlap(smooth, depth=1, boundary="none").compute(), smooth.__wrapped__(grid(100)))
    assert_same(x.map_blocks(smooth).compute(), x.map_blocks(smooth.__wrapped__).compute())


def test_xarray_apply_ufunc():
    xarray, _ = map(pytest.importorskip, ("xarray", "dask"))
    anomaly = plait.jit(lambda x: x - x.mean(axis=-1, keepdims=True), strict=True)
    data = xarray.DataArray(grid(12, 30), dims=["time", "station"]).chunk(station=(9, 21))
    dims = {"input_core_dims": [["time"]], "output_core_dims": [["time"]]}
    for mode in ("parallelized", "allowed"):
        result = xarray.apply_ufunc(anomaly, data, **dims, dask=mode, output_dtypes=[float])
        np.testing.assert_allclose(result.T, grid(12, 30) - grid(12, 30).mean(axis=0), atol=1e-12)


JOBLIB = """
import joblib, numpy as np, plait

@plait.jit(strict=True)
def energy(x):
    return (x * x).sum()

def task(size):
    return float(energy(np.ones(size))), sum(energy.cache_info()), plait.get_num_threads()

print(joblib.Parallel(n_jobs=max(joblib.cpu_count(), 2), batch_size=1)(map(joblib.delayed(task), range(10, 16))))
"""


def test_joblib_workers_compile_once_and_use_one_thread_each():
    pytest.importorskip("joblib")
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    assert python("-c", JOBLIB, env=environment) == f"{[(float(size), 1, 1) for size in range(10, 16)]}\n"
