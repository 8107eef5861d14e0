"""Classifiers. Fitting needs scikit-learn; what it yields is a `Scorer`, which needs only NumPy."""
