"""What an administrator sets up before a cluster is built."""

from keystoneauth1 import identity, session

from .settings import ADMIN, PASSWORD, REGION, URL

USER = "demo"
CATALOG = {
    "neutron": ("network", ""),
    "placement": ("placement", ""),
    "glance": ("image", ""),
    "nova": ("compute", "/v2.1"),
    "octavia": ("load-balancer", ""),
    "cinder": ("block-storage", "/v3"),
}


class Administrator:
    def __init__(self) -> None:
        self.session = session.Session(identity.V3Password(**ADMIN))

    def create(self, server: str, path: str, kind: str, /, **fields: object) -> str:
        return str(self.session.post(URL[server] + path, json={kind: fields}).json()[kind]["id"])

    def add_catalog(self) -> None:
        for name, (kind, path) in CATALOG.items():
            service = self.create("keystone", "/v3/services", "service", name=name, type=kind)
            for interface in "public", "internal":
                place = {"interface": interface, "region_id": REGION, "url": URL[name] + path}
                self.create("keystone", "/v3/endpoints", "endpoint", service_id=service, **place)

    def add_project(self) -> str:
        """With one ordinary member, and a user with no role, who can be a trustee."""
        project = self.create("keystone", "/v3/projects", "project", name=USER, domain_id="default")
        user = self.create("keystone", "/v3/users", "user", name=USER, password=PASSWORD, domain_id="default")
        self.create("keystone", "/v3/users", "user", name="trustee", password=PASSWORD, domain_id="default")
        listed = self.session.get(URL["keystone"] + "/v3/roles").json()["roles"]
        roles = {role["name"]: role["id"] for role in listed}
        own_project, own_user = self.session.get_project_id(), self.session.get_user_id()
        for where, who, role in (project, user, "member"), (own_project, own_user, "service"):
            self.session.put(f"{URL['keystone']}/v3/projects/{where}/users/{who}/roles/{roles[role]}")
        self.session.invalidate()
        return project

    def add_network(self, name: str, cidr: str, project: str | None = None) -> tuple[str, str]:
        common = {"name": name, "project_id": project or self.session.get_project_id()}
        external = {"router:external": name == "public"}
        network = self.create("neutron", "/v2.0/networks", "network", **common, **external)
        placed = {"network_id": network, "cidr": cidr, "ip_version": 4}
        return network, self.create("neutron", "/v2.0/subnets", "subnet", **common, **placed)

    def add_router(self, project: str, public_network: str, subnet: str) -> str:
        gateway = {"external_gateway_info": {"network_id": public_network}}
        router = self.create("neutron", "/v2.0/routers", "router", project_id=project, **gateway)
        url = f"{URL['neutron']}/v2.0/routers/{router}/add_router_interface"
        self.session.put(url, json={"subnet_id": subnet})
        return router

    def add_image(self) -> str:
        """A blank one, for nodes and for Octavia's amphorae."""
        images = URL["glance"] + "/v2/images"
        formats = {"disk_format": "raw", "container_format": "bare"}
        fields = {"name": "blank", "visibility": "public", "tags": ["amphora"], **formats}
        image = str(self.session.post(images, json=fields).json()["id"])
        headers = {"Content-Type": "application/octet-stream"}
        self.session.put(f"{images}/{image}/file", data=bytes(1024), headers=headers)
        return image

    def add_flavor(self) -> str:
        return self.create(
            "nova", "/v2.1/flavors", "flavor", id="1", name="m1.small", ram=64, vcpus=1, disk=1
        )
