"""A run on a forge: issues as its plan, its pull request, and the answers to CI and reviewers."""
