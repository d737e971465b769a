"""`SparseTensor` and `einsum` across formats and ranks, against dense NumPy."""

import math
import os
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from sparse_samples import listing, seeds, values

import plait
from plait.tensors import SparseTensor, einsum

D, C, S = "dense", "compressed", "singleton"
FORMATS = {
    1: [{"format": (C,)}, {"format": (D,)}, {"format": (C,), "blocks": (2,)}],
    2: [
        {"format": "csr"},
        {"format": "dcsr"},
        {"format": "csc"},
        {"format": "coo"},
        {"format": (C, D)},
        {"format": "csr", "blocks": (2, 3)},
    ],
    3: [{"format": "csf"}, {"format": (D, C, S), "order": (2, 0, 1)}, {"format": "coo"}, {"format": (C, D, C)}],
}
SIZES = {"i": 6, "j": 12, "k": 6, "l": 18}

# Operands in capitals are dense.
CONTRACTIONS = [
    "ij,J->i",
    "i,i->",
    "i,j->ij",
    "i,ij->j",
    "ij->ji",
    "ii->i",
    "ij,ij->ij",
    "ij,ji->i",
    "ik,kj->ij",
    "ki,kj->ij",
    "ik,jk,ij->ij",
    "ij,IK,JK->ij",
    "ij,jk,K->i",
    "ijk,JL,KL->il",
    "ijk,ijk->ik",
    "ijk,kl->ijl",
    "ijk,ijl->kl",
]


def _choices():
    for number, subscripts in enumerate(CONTRACTIONS):
        for turn in range(12) if os.environ.get("PLAIT_TEST_PROFILE") == "long" else [number]:
            yield subscripts, turn


@pytest.mark.parametrize(("subscripts", "turn"), list(_choices()))
def test_einsum(subscripts, turn):
    inputs, result = subscripts.split("->")
    layouts = {
        number: FORMATS[len(letters)][(turn + number * (turn // 6 + 1)) % len(FORMATS[len(letters)])]
        for number, letters in enumerate([*inputs.split(","), result or "i"])
    }

    @settings(max_examples=6)
    @given(seeds)
    def agrees(seed):
        rng, dense, operands = np.random.default_rng(seed), [], []
        for number, letters in enumerate(inputs.split(",")):
            shape = tuple(SIZES[letter] for letter in letters.lower())
            made = values(rng, shape) if letters.isupper() else listing(rng, shape, repeats=True)
            dense.append(made if letters.isupper() else made.toarray())
            operands.append(made if letters.isupper() else SparseTensor(made, **layouts[number]))
        want = np.einsum(subscripts.lower(), *dense)
        np.testing.assert_array_equal(einsum(subscripts.lower(), *operands), want)
        if result:
            tensor = einsum(subscripts.lower(), *operands, **layouts[len(operands)])
            np.testing.assert_array_equal(tensor.to_numpy(), want)
            if "blocks" not in layouts[len(operands)]:
                places = np.ravel_multi_index(
                    np.array(tensor.to_scipy().tocoo().coords)[list(tensor.order)],
                    [want.shape[k] for k in tensor.order],
                )
                assert (np.diff(places) > 0).all(), "the entries are not in order"

    agrees()


def test_the_arrays_of_each_level():
    tensor = SparseTensor(np.array([[0, 0, 0], [5, 0, 6], [0, 0, 0], [0, 7, 0]]), "dcsr")
    assert [each.tolist() for each in tensor.pointers] == [[0, 2], [0, 2, 3]]
    assert [each.tolist() for each in tensor.coordinates] == [[1, 3], [0, 2, 1]]
    assert (tensor.values.tolist(), tensor.format, tensor.order, tensor.nnz) == ([5, 6, 7], (C, C), (0, 1), 3)
    assert pickle.loads(pickle.dumps(tensor)).to_scipy().toarray().tolist() == tensor.to_numpy().tolist()


def test_pydata_sparse_goes_both_ways():
    sparse = pytest.importorskip("sparse")
    dense = listing(np.random.default_rng(3), (5, 6, 7)).toarray()
    back = SparseTensor(sparse.COO(np.array(dense.nonzero()), dense[dense != 0], dense.shape)).to_pydata()
    assert isinstance(back, sparse.COO)
    np.testing.assert_array_equal(back.todense(), dense)


def test_only_stored_entries_meet_infinity():
    tensor = SparseTensor(sp.csr_array(([0.0, 2.0], [0, 1], [0, 1, 2]), shape=(2, 3)))
    np.testing.assert_array_equal(einsum("ij,j->i", tensor, [np.inf, 1.0, np.nan]), [np.nan, 2.0])


@pytest.mark.parametrize("format", [None, "csr"])
def test_affine_subscripts(format):
    rng = np.random.default_rng(1)
    image, weights = listing(rng, (12, 14)).toarray(), values(rng, (3, 2))
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 2))

    def computed(subscripts, *others, **options):
        result = einsum(subscripts, SparseTensor(image, "dcsr"), *others, format=format, **options)
        return result if format is None else result.to_numpy()

    assert image.any()
    np.testing.assert_array_equal(
        computed("(i+k)(2*j+l),kl->ij", weights), (windows[:, ::2] * weights).sum(axis=(2, 3))
    )
    np.testing.assert_array_equal(computed("(i+2)(9-j)->ij", shape=(5, 4)), image[2:7, 9:5:-1])
    np.testing.assert_array_equal(computed("(3)j,i->ij", np.ones(7)), np.tile(image[3], (7, 1)))


def test_own_operations():
    rng = np.random.default_rng(7)
    a, b = (values(rng, (7, 9)) * (rng.random((7, 9)) < 0.4) for _ in range(2))
    left, right = SparseTensor(a, "csr"), SparseTensor(b, "dcsc")

    def root(value):
        if value < 0:
            return -1.0
        return math.sqrt(value)

    merged = left.combine(right, both=max, left=lambda x: 10 * x)
    np.testing.assert_array_equal(merged.to_numpy(), np.where(a * b != 0, np.maximum(a, b), 10 * a))
    assert merged.nnz == np.count_nonzero(a)
    np.testing.assert_array_equal(
        left.map(root, absent=7).to_numpy(), np.select([a > 0, a < 0], [abs(a) ** 0.5, -1], 7)
    )
    np.testing.assert_array_equal(left.select(lambda x, i, j: x > 0 and i > j).to_numpy(), np.tril(a * (a > 0), -1))
    np.testing.assert_array_equal((2 * left - right * left + -right).to_numpy(), 2 * a - b * a - b)
    product = einsum("ij->i", left, reduce=lambda total, x: total * abs(x), identity=1)
    np.testing.assert_array_equal(product, np.prod(abs(a), axis=1, where=a != 0))
    assert einsum("ij->i", SparseTensor(a * (np.arange(7) < 2)[:, None]), format=(C,)).nnz == 2


def test_min_plus_shortest_paths_in_one_compiled_loop():
    @plait.jit(strict=True)
    def distances(graph, source):
        best = np.full(graph.shape[0], np.inf)
        best[source] = 0
        for _ in range(graph.shape[0]):
            best = np.minimum(best, einsum("i,ij->j", best, graph, combine=np.add, reduce=np.minimum))
        return best

    graph = sp.random_array((60, 60), density=0.05, rng=0, format="csr")
    for given_as in (graph, SparseTensor(graph, "dcsr")):
        np.testing.assert_allclose(distances(given_as, 3), sp.csgraph.dijkstra(graph, indices=3))


def test_hypersparse_operands_cost_by_their_entries():
    rng, side = np.random.default_rng(0), 2**40
    names, small = np.sort(rng.choice(side, 50, replace=False)), sp.random_array((50, 50), density=0.1, rng=1)
    huge = SparseTensor(sp.coo_array((small.data, (names[small.row], names[small.col])), shape=(side, side)), "dcsr")
    got, want = einsum("ik,jk->ij", huge, huge, format="dcsr").to_scipy(), (small @ small.T).sorted_indices().tocoo()
    np.testing.assert_array_equal(got.coords, names[np.array(want.coords)])
    np.testing.assert_allclose(got.data, want.data)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: SparseTensor(t, "cdr"), ValueError, "unknown format 'cdr'"),
        (lambda t: SparseTensor(t, (S, C)), ValueError, "singleton levels"),
        (lambda t: SparseTensor(t, "csr", blocks=(2, 2)), ValueError, "block size"),
        (lambda t: SparseTensor("text"), TypeError, "array of numbers"),
        (lambda t: einsum("ij,j->i", t, np.ones(8)), ValueError, "sizes of j differ"),
        (lambda t: einsum("ijk->i", t), ValueError, "axes"),
        (lambda t: einsum("i(j*j)->i", t), ValueError, "not a sum"),
        (lambda t: einsum("i(j+1)->ij", t, shape=(5, 5)), ValueError, "outside its axis"),
        (lambda t: einsum("ij->i", t, reduce=lambda a, b: a + b), TypeError, "identity"),
    ],
)
def test_errors_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(SparseTensor(np.eye(5)))
