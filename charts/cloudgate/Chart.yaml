apiVersion: v2
name: cloudgate
description: A Kubernetes cloud provider split by capability
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [cloud-provider, cloud-controller-manager, azure, gce, openstack, vsphere]
