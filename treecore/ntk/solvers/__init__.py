"""Kernel ridge regression with any `Kernel`, on rows that are here or on a cluster.

A `Problem` has distinct rows X with weights and targets. With K their kernel matrix, the function
f(x) = k(x) @ coefficients, where k(x) is the kernel of x with those rows, minimises

    Σ weights (targets − f(X))² + penalty coefficientsᵀ K coefficients

when

    A coefficients = targets        A = K + diag(noise)        noise = penalty / weights.

The posterior variance at x is K(x, x) − k A⁻¹ k. A fit without row i misses its target by
coefficients[i] / A⁻¹[i, i], which tunes the penalty. For n rows and a rank m, each `Solver` takes

    Cholesky              n³ / 3 operations, and 4 n² bytes
    ConjugateGradients    n m², then n² / 2 entries of K a step, and 8 n m bytes
    Nystrom               n m², and a few times 8 m² bytes; f has only m of the rows
"""
