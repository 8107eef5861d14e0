# Cropped faces: eigenfaces, and Fisherfaces once there are labels.
descriptors:
  face: {weight: 1}
  face_edges: {weight: 3}
projection: {supervised: true}
