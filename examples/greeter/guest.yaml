apiVersion: example.planeguard.dev/v1
kind: Guest
metadata:
  name: ada
