# cert-manager's three components, as its chart names them, in a small pool for add-ons.
apiVersion: planeguard.dev/v1alpha1
kind: FlowPool
metadata:
  name: add-ons
spec:
  shares: 5
  lendablePercent: 50
---
apiVersion: planeguard.dev/v1alpha1
kind: OperatorFlow
metadata:
  name: cert-manager
spec:
  serviceAccounts:
    - {namespace: cert-manager, name: cert-manager}
    - {namespace: cert-manager, name: cert-manager-cainjector}
    - {namespace: cert-manager, name: cert-manager-webhook}
  pool: add-ons
