objects: true
descriptors:
  size: {weight: 3}
  colour_moments: {weight: 0.5}
  fourier_contour: {weight: 1}
  lbp: {weight: 0.5}
projection: {dimensions: 32, whitening: 0}
