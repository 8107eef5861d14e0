# Photographs, without a network: the layout of edges first, then colour and texture.
descriptors:
  hog: {cell: 21, weight: 6}
  hsv: {weight: 1}
  lbp: {radii: [1, 3], completed: true, weight: 1}
  colour_layout: {weight: 0.5}
  glcm: {weight: 0.25}
  hu: {weight: 0.1}
projection: {dimensions: 128}
