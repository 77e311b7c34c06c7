apiVersion: v2
name: planeguard
description: Keeps a cluster's operators and hand-written Endpoints working when the control plane is under stress
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.29.0-0"
keywords: [endpointslice, flow-control, leader-election, operator]
