"""Creates a load balancer through cloudgate's gateway, reads it back and deletes it."""

import argparse
import sys
from pathlib import Path

import grpc
from cloudgate.common.v1.common_pb2 import Cluster
from cloudgate.loadbalancer.v1 import loadbalancer_pb2 as api
from cloudgate.loadbalancer.v1.loadbalancer_pb2_grpc import LoadBalancerServiceStub

# A real load balancer takes over a minute to write.
DEADLINE_SECONDS = 600


def connect(gateway: str, tls_dir: Path | None) -> grpc.Channel:
    if tls_dir is None:
        return grpc.insecure_channel(gateway)
    credentials = grpc.ssl_channel_credentials(
        root_certificates=(tls_dir / "ca.crt").read_bytes(),
        private_key=(tls_dir / "tls.key").read_bytes(),
        certificate_chain=(tls_dir / "tls.crt").read_bytes(),
    )
    # The gateway's certificate has its identity, and no host name.
    return grpc.secure_channel(gateway, credentials, [("grpc.ssl_target_name_override", "gateway.cloudgate")])


def run(client: LoadBalancerServiceStub, cluster: Cluster) -> None:
    service = api.Service(
        namespace="default",
        name="mail-from-python",
        # Cloud resources are named after this, so use the UID of the object that the load balancer is for.
        uid="b2c94e07-15d3-4f6a-8c30-e49a7d1f5620",
        ports=[api.Port(port=25, node_port=30025)],
    )

    plan = client.Plan(api.PlanRequest(cluster=cluster, service=service), timeout=DEADLINE_SECONDS)
    print(f"planned {len(plan.changes)} changes")

    ensured = client.Ensure(api.EnsureRequest(cluster=cluster, service=service), timeout=DEADLINE_SECONDS)
    # Each later call needs the addresses, as a Service has them in its status.
    service.ingress.extend(ensured.outcome.ingress)
    for reason in ensured.outcome.unserved:
        print("not ready:", reason.message)

    found = client.Get(api.GetRequest(cluster=cluster, service=service), timeout=DEADLINE_SECONDS)
    for ingress in found.ingress:
        print("served at", ingress.ip)

    client.Delete(api.DeleteRequest(cluster=cluster, service=service), timeout=DEADLINE_SECONDS)
    print("deleted")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gateway", default="127.0.0.1:7400", help="the gateway's address")
    parser.add_argument("--tls-dir", type=Path, help="a folder with ca.crt, tls.crt and tls.key")
    parser.add_argument("--cluster-name", default="demo", help="as given to cloudgate's controller")
    arguments = parser.parse_args()
    try:
        with connect(arguments.gateway, arguments.tls_dir) as channel:
            run(LoadBalancerServiceStub(channel), Cluster(name=arguments.cluster_name))
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
