import numpy as np
from library_tables import agrees, rows, signed


@rows("""
    v @ w, a @ b.T, a @ v[:7], v[:6] @ a, fortran.T @ strided, cube @ b.T, table @ a32.T, mask @ mask.T, small @ small
    hollow.T @ hollow, hollow @ a.T, empty @ empty, column @ row, cube[:, None] @ turned.mT, v32 @ v32, v[:6] @ cube
    np.dot(v, w), a.dot(b.T), np.dot(a, 2)
    np.dot(a, cube.mT), np.inner(a, b), np.vdot(a, fortran), np.outer(a[:2], ints)
    np.tensordot(cube, a), np.tensordot(a, b, (0, 0)), np.tensordot(v, w, 0), np.tensordot(v, w, 1), np.dot(v32, half)
    np.matmul(a, b.T, out=square), np.dot(a, v[:7], out=w[:6]), np.einsum("ij->j", a, out=v[:7])
    square @= square; square
    np.einsum("ij,kj", a, b), np.einsum("ii", square)
    np.einsum("ii->i", square), np.einsum("ji", a), np.einsum("i->", small)
    np.einsum("...j,...j->...", cube, a)
    np.einsum("ij,kj,kl->il", a, b, square), np.einsum("ij,ij->ij", fortran, fortran)
    np.einsum("ij,ij->i", a, row), np.einsum("i,j", v, v32), np.einsum("bij,bkj->bik", cube, turned, optimize=True)
""")
def test_result(row):
    agrees(row)


@rows("""
    a @ b
    v @ point
    v @ single
    np.dot(a, v)
    np.dot(a, b.T, out=b)
    np.tensordot(a, b, 1)
    np.einsum("ij,jk", a, b)
    np.einsum("ii", a)
    np.einsum("ij->k", a)
""")
def test_error(row):
    agrees(row, raises=True)


def test_large_products_agree():
    agrees("a @ a.T, a.T @ b", a=signed(150, 170), b=signed(150, 280, dtype=np.float32)[:, ::2])
