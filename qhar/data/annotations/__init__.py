"""Readers of users' own labels: class directories, CSV manifests, and BORIS and ELAN annotations."""
