apiVersion: v1
kind: Namespace
metadata:
  name: planeguard
  labels:
    app.kubernetes.io/name: planeguard
    pod-security.kubernetes.io/enforce: restricted
