# Materials and surfaces. Nothing here depends on where in the picture a pattern lies.
descriptors:
  lbp: {completed: true, weight: 2}
  hsv: {weight: 1}
  glcm: {weight: 0.5}
  gabor: {weight: 0.5}
  wavelets: {weight: 0.5}
  spectrum: {weight: 0.5}
projection: {dimensions: 64}
