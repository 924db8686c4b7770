"""A Neutron driver under which every port binds and becomes ACTIVE."""

from typing import Any

from neutron_lib.plugins.ml2 import api


class Driver(api.MechanismDriver):
    def initialize(self) -> None:
        """There is no network to set up."""

    def bind_port(self, context: Any) -> None:
        context.set_binding(context.segments_to_bind[0]["id"], "ovs", {}, status="ACTIVE")
