# shellcheck shell=bash disable=SC2154 # The variables are those of scripts/one-node-cluster.
# Starts the components, from the state folder.

# Runs a command with Debian's unpacked programs and libraries, and none of the caller's settings.
cleanly() {
  local libraries=("$debian"/usr/lib/*-linux-gnu)
  env -i "PATH=$debian/usr/bin:$debian/usr/sbin:$PATH:/usr/sbin:/sbin" "HOME=$state" \
    "LD_LIBRARY_PATH=${libraries[0]}" "XTABLES_LIBDIR=${libraries[0]}/xtables" "$@"
}

start() { cleanly setsid -f sh -c "\"\$@\"; echo $1 >>exited" sh "$@" >"$logs/$1.log" 2>&1; }

await() { # WHAT COMMAND...
  local deadline=$((SECONDS + 300))
  until "${@:2}" &>"$logs/await.log"; do
    if [[ -s exited ]]; then
      tail -n 20 "$logs/$(head -n 1 exited).log"
      die "$(head -n 1 exited) exited"
    elif ((SECONDS > deadline)); then
      tail -n 8 "$logs"/*.log
      die "timed out waiting for $1"
    fi
    sleep 0.5
  done
}

import_images() {
  local image
  mkdir -p pause/bin
  cp "$debian/bin/busybox" pause/bin/sleep
  oci_archive pause localhost/pause:1 '{"Cmd":["/bin/sleep","inf"]}' pause.tar
  await containerd ctr version
  for image in pause.tar "${images[@]}"; do
    ctr images import "$image" >>"$logs/import.log" || die "cannot import $image"
  done
}

boot() {
  local client=--kubeconfig=$KUBECONFIG provider=''
  ! $is_new || provider=external
  start etcd --data-dir=etcd --logger=zap
  start containerd --config=containerd.toml
  start kube-apiserver --tls-cert-file=node.crt --tls-private-key-file=node.key --client-ca-file=ca.crt \
    --etcd-servers=http://127.0.0.1:2379 --advertise-address="$NODE_IP" --service-cluster-ip-range="$SERVICE_CIDR" \
    --authorization-mode=RBAC --allow-privileged=false --service-account-issuer=https://kubernetes.default.svc.cluster.local \
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
    --kubelet-certificate-authority=ca.crt --kubelet-client-certificate=node.crt --kubelet-client-key=node.key \
    --kubelet-preferred-address-types=InternalIP
  import_images
  await "the API server" kubectl get --raw /readyz
  start kube-controller-manager "$client" --leader-elect=false --secure-port=0 --cloud-provider="$provider" \
    --service-account-private-key-file=accounts.key --root-ca-file=ca.crt --flex-volume-plugin-dir=volume-plugins \
    --allocate-node-cidrs --cluster-cidr="$CLUSTER_CIDR" --configure-cloud-routes=false
  start kube-scheduler "$client" --leader-elect=false --secure-port=0
  start kubelet "$client" --config=kubelet.yaml --root-dir="$state/kubelet" --node-ip="$NODE_IP" --cloud-provider="$provider"
  await "the node" kubectl wait --for=condition=Ready --timeout=5s "node/$NODE"
  await "the node's pod range" kubectl wait --for="jsonpath={.spec.podCIDR}=$POD_CIDR" --timeout=5s "node/$NODE"
  start kube-proxy "$client" --proxy-mode=iptables --cluster-cidr="$CLUSTER_CIDR" --oom-score-adj="$(</proc/self/oom_score_adj)" \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
  await "the controllers" kubectl get serviceaccount/default configmap/kube-root-ca.crt
  await "Service routing" timeout 2 bash -c ": </dev/tcp/$API_IP/443"
  if $is_new; then
    pod_traffic_block --append
    open_network_when_routed &>"$logs/new-cluster.log" &
  else
    start_dns
  fi
}

start_dns() {
  start coredns -conf Corefile
  await DNS getent hosts kubernetes.default.svc.cluster.local
}

pod_traffic_block() { cleanly iptables --table mangle "$1" PREROUTING --in-interface cni0 --jump DROP; }

is_routed() {
  # The simulator makes its CA on the spot, and nothing else can listen in this network.
  curl --silent --insecure --max-time 5 "https://$CLOUD_ADDRESS/simulator/resources" |
    jq --slurp --exit-status --arg range "$POD_CIDR" --arg hop "$NODE_IP" \
      'any(.[][].properties.routes[]?.properties; .addressPrefix == $range and .nextHopIpAddress == $hop)'
}

is_initialised() {
  local taints
  taints=$(kubectl get "node/$NODE" --output 'jsonpath={.spec.taints[*].key}') && [[ $taints != *uninitialized* ]]
}

open_network_when_routed() {
  until is_routed && is_initialised; do sleep 1; done
  start_dns
  pod_traffic_block --delete
}
