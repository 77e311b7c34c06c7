"""Mirroring, measured beside kube-controller-manager. docs/performance.md has the method."""
