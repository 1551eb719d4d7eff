"""Context CART: influence within the coarse bins of one or two other features, the *context*.

A *line* is the rows of a node that share those bins. With W and S the weight and the weighted
target sum of a line, and A and T those on one side of the cut,

    gain = sum over lines of ||T W - S A||^2 / (A (W - A) W),
    score = gain - v (df + 2 sqrt(df L) + 2 L).

v is the node's impurity times the mean weight of a unit of weight, df counts the lines with rows on
both sides, and L is the logarithm of the number of candidates. Without signal gain / v is roughly
chi-square with df degrees of freedom, so the score is above 0 with a chance of about e^-L at most.
A node takes the cut of the highest score if that beats the gain of CART's own cut.

CART's builder grows the tree, and _ext/influence/_context.pyx searches beside it.
"""
