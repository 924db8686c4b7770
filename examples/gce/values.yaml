# kubectl create configmap cloudgate-gce --namespace kube-system --from-file examples/gce/gce.conf
clusterName: kubernetes
clusterCIDR: 10.244.0.0/16
cloud:
  provider: gce
  config:
    configMapName: cloudgate-gce
    key: gce.conf
csi:
  pd:
    enabled: true
