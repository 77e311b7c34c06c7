"""Mirroring, measured beside the real kube-controller-manager. docs/performance.md has the method."""
