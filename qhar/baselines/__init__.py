"""The classifiers that QI-CNN is compared with: classical methods, and six systems from the literature."""
