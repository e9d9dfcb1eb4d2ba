"""A compiler from traced JAX functions (jaxprs) to C99.

    lower                                       walks the jaxpr
    movement                                    slices and transposes, which cost nothing
    elementwise, reductions, indexing, linalg   the other primitives; factorisations are unrolled
    graph, algebra                              fold constants, share terms, hoist invariant work
    loops, storage                              keep large dense arrays as loops
    emit, operations, elementary                write the C
    lanes, lanes.h, threads.h, pool.c           make it vector code, and share it among threads
    kernel, toolchain                           build and call it
    cache, fingerprint, traces                  find it again
    native, batched                             the wrappers, and the calls of `dynamics`
    reference                                   evaluates with NumPy, for the exports' self-tests

A kernel has one row or run in each lane of GCC's and clang's vector types. Nothing is summed across
rows, so a result does not depend on the threads or on the other rows, to the last bit. Without
vector types, or if they would not fit on the stack, it is scalar. Exported C is always scalar.

SVD, QR, eigenvalues, random numbers, callbacks and complex numbers cannot be compiled, nor can
over 5 million scalar operations, 4 MB of working arrays or a sort of over 128 values. An export
then fails with the cause, and elsewhere the function runs through JAX, with a notice.

Sums may be reordered and a division by a constant is a product, so results agree with JAX's to
rounding. A failed Cholesky factor is NaN only from the failing column on.
"""
