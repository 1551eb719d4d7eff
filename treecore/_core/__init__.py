"""What every estimator needs: input, options, threads, seeds, progress and checked state."""
