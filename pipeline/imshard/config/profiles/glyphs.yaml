# Digits, letters and other small upright figures, as drawn and straightened.
descriptors:
  strokes: {grid: 10, weight: 1}
  straight_strokes: {weight: 1}
projection: {dimensions: 256}
