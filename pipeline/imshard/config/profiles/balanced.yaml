descriptors:
  mobilenet: {}
teacher:
  dinov2: {}
