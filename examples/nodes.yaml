# Nodes as a kubelet registers them, for the simulator's three machines.
apiVersion: v1
kind: Node
metadata: {name: node-0}
spec:
  podCIDRs: [10.244.0.0/24]
  taints: [{key: node.cloudprovider.kubernetes.io/uninitialized, value: "true", effect: NoSchedule}]
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Node
metadata: {name: node-1}
spec:
  podCIDRs: [10.244.1.0/24]
  taints: [{key: node.cloudprovider.kubernetes.io/uninitialized, value: "true", effect: NoSchedule}]
status: {conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Node
metadata: {name: node-2}
spec:
  podCIDRs: [10.244.2.0/24]
  taints: [{key: node.cloudprovider.kubernetes.io/uninitialized, value: "true", effect: NoSchedule}]
status: {conditions: [{type: Ready, status: "True"}]}
