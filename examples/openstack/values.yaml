# Chart values for OpenStack: cloud.conf from a ConfigMap, and the login from a Secret.
#
#   kubectl -n kube-system create configmap cloud-config --from-file=examples/openstack/cloud.conf
#   kubectl -n kube-system create secret generic openstack-login \
#     --from-literal=OS_APPLICATION_CREDENTIAL_ID=... --from-literal=OS_APPLICATION_CREDENTIAL_SECRET=...
#   helm -n kube-system install cloudgate charts/cloudgate --values examples/openstack/values.yaml
#
# To take over from stock, use its Secret instead: config: {secretName: cloud-config, key: cloud.conf}.
clusterName: kubernetes
cloud:
  provider: openstack
  config: {configMapName: cloud-config, key: cloud.conf}
  env: {secretName: openstack-login, allKeys: true}
csi:
  cinder: {enabled: true}
