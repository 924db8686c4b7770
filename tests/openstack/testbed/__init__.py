"""Real OpenStack APIs on loopback: SQLite, in-process messaging, no hypervisor and no data plane."""
