# Chart values for vSphere: vsphere.conf from a ConfigMap, and the logins from a Secret.
#
#   kubectl -n kube-system create configmap cloud-config --from-file=examples/vsphere/vsphere.conf
#   kubectl -n kube-system create secret generic vsphere-cloud-secret \
#     --from-literal=east.example.com.username=... --from-literal=east.example.com.password=... \
#     --from-literal=west.example.com.username=... --from-literal=west.example.com.password=...
#   helm -n kube-system install cloudgate charts/cloudgate --values examples/vsphere/values.yaml
#
# To take over from stock, name its ConfigMap and Secret.
cloud:
  provider: vsphere
  config: {configMapName: cloud-config, key: vsphere.conf}
  loginSecrets: [vsphere-cloud-secret]
