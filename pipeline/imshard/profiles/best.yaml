descriptors:
  dinov2: {}
