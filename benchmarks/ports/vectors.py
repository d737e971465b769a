"""Vectors as 3-tuples and matrices as 3-tuples of rows, so that Numba keeps them in registers."""

from ports.launchers import inline


@inline
def load(a, i):
    return a[i, 0], a[i, 1], a[i, 2]


@inline
def load33(a, i):
    return (
        (a[i, 0, 0], a[i, 0, 1], a[i, 0, 2]),
        (a[i, 1, 0], a[i, 1, 1], a[i, 1, 2]),
        (a[i, 2, 0], a[i, 2, 1], a[i, 2, 2]),
    )


@inline
def store(a, i, v):
    a[i, 0], a[i, 1], a[i, 2] = v


@inline
def bump(a, i, v):
    store(a, i, add(load(a, i), v))


@inline
def add(a, b):
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def sub(a, b):
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def scale(s, a):
    return s * a[0], s * a[1], s * a[2]


@inline
def dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a, b):
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def matvec(m, v):
    return dot(m[0], v), dot(m[1], v), dot(m[2], v)


@inline
def vecmat(v, m):
    return add(add(scale(v[0], m[0]), scale(v[1], m[1])), scale(v[2], m[2]))


@inline
def matmul(a, b):
    return vecmat(a[0], b), vecmat(a[1], b), vecmat(a[2], b)


@inline
def transpose(m):
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@inline
def cofactor(m):
    return cross(m[1], m[2]), cross(m[2], m[0]), cross(m[0], m[1])
