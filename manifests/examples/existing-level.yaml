# No pool: the flow uses a built-in priority level, and gives the operator figures of its own.
#
# The built-in FlowSchema kube-system-service-accounts, at 900, takes every account in kube-system.
# A flow for one of them needs a lower precedence.
apiVersion: planeguard.dev/v1alpha1
kind: OperatorFlow
metadata:
  name: metrics-server
spec:
  serviceAccounts:
    - {namespace: kube-system, name: metrics-server}
  priorityLevel: workload-high
  precedence: 850
  protectLeases: false
