# One figure on a plain ground, at any position, size or angle.
descriptors:
  arcs: {weight: 3}
  zernike: {weight: 2}
  fourier_contour: {weight: 0.3}
  skeleton: {weight: 0.3}
  chain_code: {weight: 0.3}
projection: {dimensions: 64}
