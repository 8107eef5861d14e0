# Close-ups of one eye. The code identifies; the vector serves clusters and classifiers.
descriptors:
  iris_phase: {}
  iris_gabor: {}
