# One pool for four of OpenShift's control-plane operators, with a flow for each so that
# `kubectl get operatorflows` tells their traffic apart. The chart installs the same pool, so with
# the chart leave the FlowPool out.
#
# The precedence is below the default, 2000, because a tie goes to the name that sorts first, and
# openshift-* sorts before planeguard-*. The Shadowed condition tells if another schema still wins.
apiVersion: planeguard.dev/v1alpha1
kind: FlowPool
metadata:
  name: control-plane-operators
spec:
  shares: 10
  lendablePercent: 33
---
apiVersion: planeguard.dev/v1alpha1
kind: OperatorFlow
metadata:
  name: etcd-operator
spec:
  serviceAccounts:
    - {namespace: openshift-etcd-operator, name: etcd-operator}
  pool: control-plane-operators
  precedence: 1900
---
apiVersion: planeguard.dev/v1alpha1
kind: OperatorFlow
metadata:
  name: kube-apiserver-operator
spec:
  serviceAccounts:
    - {namespace: openshift-kube-apiserver-operator, name: kube-apiserver-operator}
  pool: control-plane-operators
  precedence: 1900
---
apiVersion: planeguard.dev/v1alpha1
kind: OperatorFlow
metadata:
  name: openshift-apiserver-operator
spec:
  serviceAccounts:
    - {namespace: openshift-apiserver-operator, name: openshift-apiserver-operator}
  pool: control-plane-operators
  precedence: 1900
---
apiVersion: planeguard.dev/v1alpha1
kind: OperatorFlow
metadata:
  name: authentication-operator
spec:
  serviceAccounts:
    - {namespace: openshift-authentication-operator, name: authentication-operator}
  pool: control-plane-operators
  precedence: 1900
