"""Where each server listens, and its config file."""

import sys
from pathlib import Path

Sections = dict[str, dict[str, object]]

PORTS = {
    "keystone": 5000,
    "neutron": 9696,
    "placement": 8778,
    "glance": 9292,
    "nova": 8774,
    "octavia": 9876,
    "cinder": 8776,
}
URL = {name: f"http://127.0.0.1:{port}" for name, port in PORTS.items()}
AUTH_URL = URL["keystone"] + "/v3"
PASSWORD = "secret"
REGION = "RegionOne"
ZONE = "az1"
HOST = "compute1"
ETC = Path(sys.prefix, "etc")
ADMIN = {
    "auth_url": AUTH_URL,
    "username": "admin",
    "password": PASSWORD,
    "project_name": "admin",
    "user_domain_id": "default",
    "project_domain_id": "default",
}
LOGIN: dict[str, object] = {**ADMIN, "auth_type": "password", "region_name": REGION}


def database_url(folder: Path, name: str) -> str:
    return f"sqlite:///{folder}/{name}.db?timeout=60"


def _database(folder: Path, name: str) -> dict[str, object]:
    return {"connection": database_url(folder, name), "sqlite_synchronous": False}


def _own_sections(folder: Path) -> dict[str, Sections]:
    keys: dict[str, object] = {"key_repository": folder / "keys"}
    ca = folder / "ca.pem"
    return {
        "keystone": {
            "fernet_tokens": keys,
            "fernet_receipts": keys,
            "credential": keys,
            "identity": {"password_hash_rounds": 4},
        },
        "neutron": {
            "DEFAULT": {
                "core_plugin": "ml2",
                "service_plugins": "router",
                "api_paste_config": ETC / "neutron/api-paste.ini",
                "dhcp_agent_notification": False,
                "router_auto_schedule": False,
                "notify_nova_on_port_status_changes": False,
                "notify_nova_on_port_data_changes": False,
                # So that small lists have several pages.
                "pagination_max_limit": 5,
            },
            "quotas": {"quota_router_route": 4},
            "ml2": {
                "type_drivers": "local",
                "project_network_types": "local",
                "mechanism_drivers": "binder",
                "extension_drivers": "port_security",
            },
        },
        "placement": {"placement_database": _database(folder, "placement")},
        "glance": {
            "DEFAULT": {"enabled_backends": "files:file"},
            "glance_store": {"default_backend": "files"},
            "files": {"filesystem_store_datadir": folder / "images"},
            "paste_deploy": {"flavor": "keystone", "config_file": ETC / "glance/glance-api-paste.ini"},
        },
        "nova": {
            "DEFAULT": {
                "compute_driver": "fake.FakeDriver",
                "instances_path": folder,
                "default_availability_zone": ZONE,
            },
            "api": {"max_limit": 2},
            "api_database": _database(folder, "nova_api"),
            "neutron": LOGIN,
            "placement": LOGIN,
            "cinder": LOGIN,
            "vnc": {"enabled": False},
            "quota": {"instances": -1, "cores": -1, "ram": -1},
            # Without it, Nova may not detach volumes or free ports.
            "service_user": {**LOGIN, "send_service_user_token": True},
        },
        "octavia": {
            "service_auth": LOGIN,
            "neutron": LOGIN,
            "database": {"pool_timeout": ""},
            "api_settings": {"enabled_provider_drivers": "amphora:amphora", "pagination_max_limit": 3},
            "certificates": {
                "cert_manager": "noop_cert_manager",
                "ca_certificate": ca,
                "ca_private_key": folder / "ca.key",
            },
            "haproxy_amphora": {"server_ca": ca},
            "task_flow": {"engine": "serial"},
            "controller_worker": {
                "amphora_driver": "amphora_noop_driver",
                "amp_image_tag": "amphora",
                "amp_flavor_id": "1",
                "amp_active_wait_sec": 1,
                "amp_active_retries": 120,
                "client_ca": ca,
            },
        },
        "cinder": {
            "DEFAULT": {
                "enabled_backends": "fake",
                "storage_availability_zone": ZONE,
                "api_paste_config": ETC / "cinder/api-paste.ini",
                "resource_query_filters_file": ETC / "cinder/resource_filters.json",
                "scheduler_driver_init_wait_time": 1,
            },
            "fake": {
                "volume_driver": "cinder.tests.fake_driver.FakeLoggingVolumeDriver",
                "target_helper": "fake",
            },
        },
    }


def write_config(folder: Path, name: str, extra: Sections | None = None) -> None:
    sections: Sections = {
        "DEFAULT": {"transport_url": "fake:/", "state_path": folder, "host": HOST, "my_ip": "127.0.0.1"},
        "database": _database(folder, name),
        "oslo_concurrency": {"lock_path": folder},
        "keystone_authtoken": {**LOGIN, "interface": "public", "service_token_roles_required": True},
    }
    for section, keys in [*_own_sections(folder)[name].items(), *(extra or {}).items()]:
        sections[section] = {**sections.get(section, {}), **keys}
    with (folder / f"{name}.conf").open("w") as file:
        for section, keys in sections.items():
            print(f"[{section}]", *(f"{key} = {value}" for key, value in keys.items()), sep="\n", file=file)
