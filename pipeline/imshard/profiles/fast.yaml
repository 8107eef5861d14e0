descriptors:
  mobilenet: {}
