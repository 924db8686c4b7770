# shellcheck shell=bash disable=SC2154,SC2034 # The variables are those of scripts/test-cluster.
# A cluster whose nodes are machines of a simulated cloud. The control plane runs in the cloud's own network.

# The data plane's address.
GATEWAY_IP=198.51.100.1

boot_in_cloud() { # COUNT
  control_ip=$GATEWAY_IP provider=external
  local machines=$((first_node + $1)) nodes node addresses=()
  mapfile -t nodes < <(seq --format node-%g "$first_node" $((machines - 1)))
  isolate_cluster
  take_cpu_share control-plane 2048
  start "$CLOUDGATE" simulate "$cloud" --forward --machines "$machines" --listen "$CLOUD_ADDRESS" --config-dir "$CLOUD_FOLDER"
  make_pause_image
  make_whoami_image
  for node in "${nodes[@]}"; do
    await "the machine $node" ip -netns "$node" route get "$GATEWAY_IP"
    addresses+=("$(address_of_machine "$node")")
  done
  configure_control_plane "${addresses[@]}"
  # With such a policy, a suite's pods can be kept from pulling their images.
  start_api_server --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true
  for node in "${nodes[@]}"; do power_on "$node"; done
  # A node that is lost is noticed in 20 s, and not in the usual 50.
  start_controllers --node-monitor-grace-period=20s
  start_dns
  describe_cloud
  for node in "${nodes[@]}"; do await "$node" test -e "$NODES_FOLDER/$node/ready"; done
}

address_of_machine() { ip -netns "$1" -4 -json address show eth0 | jq --raw-output '.[0].addr_info[0].local'; }

make_whoami_image() {
  mkdir -p whoami/bin
  cp "$WHOAMI" whoami/bin/whoami
  oci_archive whoami localhost/whoami:1 '{"Cmd":["/bin/whoami","serve","0.0.0.0:8080"]}' whoami.tar
  images+=("$PWD/whoami.tar")
}

# Starts a node in its machine's network namespace, and in new ones of every other kind.
power_on() { # NAME
  local folder=$NODES_FOLDER/$1 address cgroup
  address=$(address_of_machine "$1")
  mkdir -p "$folder"
  {
    (
      for cgroup in /sys/fs/cgroup/*; do
        mkdir "$cgroup/$1"
        [[ $cgroup != */cpuset ]] || cp "$cgroup"/cpuset.{cpus,mems} "$cgroup/$1"
        echo "$BASHPID" >"$cgroup/$1/cgroup.procs"
      done
      # Killing this process ends all that runs on the node.
      echo "$BASHPID" >"$folder/pid"
      cd "$folder" || exit
      exec nsenter "--net=/run/netns/$1" unshare --mount --pid --uts --ipc --cgroup --mount-proc --kill-child \
        "$lib/cluster/node" "$state" "$logs/$1" "$1" "$address" "${images[@]}"
    ) || echo "$1" >>exited
  } &>"$logs/$1.log" &
}

# Completes the files in CLOUD_FOLDER, and puts them in a Secret for the chart.
describe_cloud() {
  local config
  cd "$CLOUD_FOLDER" || exit
  case $cloud in
    azure)
      config=azure.json
      jq --arg pools "${AZURE_POOLS:-nodeIPConfiguration}" '.loadBalancerBackendPoolConfigurationType = $pools' azure.json >edited
      mv edited azure.json
      # For stock's binary, which skips the public login host only for this tenant.
      jq '.tenantId = "adfs" | .useInstanceMetadata = false | .vmType = "standard"' azure.json >stock.json
      jq --null-input --arg url "https://$CLOUD_ADDRESS/" '{name: "AzureStackCloud", resourceManagerEndpoint: $url,
        activeDirectoryEndpoint: $url, tokenAudience: "https://management.simulated.invalid/"}' >environment.json
      ;;
    gce)
      # Pods cannot reach the simulated metadata server, so the config says what it would.
      config=gce.conf
      printf '%s\n' 'project-id = demo-project' 'local-zone = us-central1-a' 'network-name = default' 'token-url = nil' >>gce.conf
      jq --null-input --arg url "https://$CLOUD_ADDRESS/token" '{type: "authorized_user", token_uri: $url,
        client_id: "test", client_secret: "simulated-secret", refresh_token: "simulated-secret"}' >login.json
      echo "export GOOGLE_APPLICATION_CREDENTIALS='$PWD/login.json'" >>./env
      ;;
    openstack)
      config=cloud.conf
      printf '%s\n' '[LoadBalancer]' manage-security-groups=true create-monitor=true >>cloud.conf
      [[ ${OPENSTACK_PROVIDER:-} != ovn ]] || printf '%s\n' lb-provider=ovn lb-method=SOURCE_IP_PORT >>cloud.conf
      ;;
  esac
  echo "export CLOUD_CONFIG='$PWD/$config' SSL_CERT_FILE='$PWD/ca.pem'" >>./env
  kubectl --namespace kube-system create secret generic cloud --from-file . >/dev/null
  cat >values.yaml <<END
clusterCIDR: $CLUSTER_CIDR
cloud:
  provider: $cloud
  config: {secretName: cloud, key: $config}
  ca: {secretName: cloud, key: ca.pem}
END
  [[ $cloud != gce ]] || cat >>values.yaml <<END
  volumes: [{name: login, secret: {secretName: cloud}}]
  volumeMounts: [{name: login, mountPath: /login}]
defaults:
  env: {GOOGLE_APPLICATION_CREDENTIALS: /login/login.json}
END
  cd "$state" || exit
}
