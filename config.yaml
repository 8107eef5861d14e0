# Settings for imshard, each with its default. Remove the # before a key, and before its heading, to change it.
# Flags win over IMSHARD_* variables, which win over this file, which wins over what the store was built with.
# docs/configuration.md has the rules.

# A folder or an s3:// URL.
#store: imshard-store

# Folders, globs, URLs, lists and archives. They add to the sources that the store already has.
#sources: []

# Globs that filter the sources named in the same run. Each source remembers its own; [] clears them.
#include: null
#exclude: null

# "folders", or a CSV or Parquet file with the columns path and label.
#labels: null

# Whether an image's folder names its class. `--labels folders` turns this on.
#folder_labels: false

# Whether to index the objects in each picture, each with its box, instead of the picture.
#objects: false

# A bundle of the settings below: fast, balanced, best, classic, textures, shapes, glyphs, faces, iris or objects.
#profile: balanced

# What is computed for each image, with options such as {hog: {weight: 2}} or {mobilenet: {model: /models/small}}.
#descriptors:
#  mobilenet: {}

# A larger network that sees a sample of the images and teaches the projection; {} for none.
#teacher:
#  dinov2: {}

#seed: 0

# From features to one vector an image.
#projection:
#  dimensions: 128
#  sample: null         # Images that it is fitted on: a number, all, or null for a hundredth but at least 10,000.
#  method: pca          # Or factor: factor analysis, which first gives every column the same noise.
#  whitening: 0.6       # From 0, plain PCA, to 1, equal variance on every axis.
#  variance: 1.0        # Use only the axes that explain this share of the variance.
#  keep: 1.0            # Use only this share of each descriptor's columns...
#  select: variance     # ...chosen by variance, or by fisher score on the labels.
#  supervised: false    # Fisher's discriminant, once there are labels.

# The projection, index and clusters are fitted again when either is passed.
#refit:
#  growth: 0.5          # Images added since the last fit, as a share of those there were then.
#  drift: 0.25          # How much more of the new images the projection misses than of the old.

#index:
#  recall: 0.95         # Share of the true 10 nearest that the index must find; 1 is brute force.

#clusters:
#  method: kmeans       # Or spherical, minibatch, fuzzy, mixture or full_mixture.
#  k: null              # A number, auto to choose by silhouette, or null for the root of half the images.
#  fuzziness: 1.15      # For fuzzy.
#  sample: null         # Images that they are fitted on: a number, all, or null for 100 a cluster but at least 100,000.
#  map_side: 16         # Cells along each side of the map, at most.

#duplicates:
#  find: true

#outliers:
#  method: auto         # Or neighbours, parzen, mixture, or null for none.

# docs/classification.md explains these.
#classifier:
#  enabled: false       # Whether runs keep a classifier and its predictions. `imshard train` turns this on.
#  input: vectors       # Or features: the descriptors' own values.
#  members: null        # Such as [gaussian, svm, forest]; null chooses for the amount of data.
#  options: null        # Their settings, such as {svm: {C: 3}}.
#  method: stacking     # Or voting, or bagging.
#  priors: null         # equal, or shares such as {defect: 0.01}; null is the shares among the labels.
#  loss: null           # Costs as {true: {chosen: cost}}, such as {defect: {good: 20}}. Other errors cost 1.
#  min_confidence: 0.0  # Abstain below this probability.
#  novelty: 0.01        # Abstain on images stranger than all but this share of the labelled ones; 0 never does.

#limits:
#  max_pixels: 300000000
#  max_file_bytes: 1000000000
#  stall_seconds: 120   # A file that takes longer is set aside.
#  retries: 8           # Of a request to a source, with back-off.

# Local workers; null is one a core.
#workers: null

# The address of a Dask scheduler, to use instead of local workers.
#scheduler: null

#dask:
#  connect_seconds: 20
#  wait_seconds: 600    # How long a run may be left with no worker.
#  tls_ca_file: null    # For a tls:// scheduler or a new cluster; null leaves TLS to Dask's own settings.
#  tls_cert: null
#  tls_key: null
#  cluster: null        # A class to start for each run, such as dask_jobqueue.SLURMCluster...
#  options: {}          # ...and its keyword arguments.
#  minimum: 1           # Its workers.
#  maximum: null        # If set, it adapts between the two.

# Images in a shard, at most.
#shard_size: 1024
