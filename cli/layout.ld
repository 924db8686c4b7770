/*
 * Keeps the code of each cloud and each role together. The kernel maps a binary 64 KiB at a time, so a process
 * would otherwise hold most of the code that it never runs. A function goes to the first pattern that fits its name.
 */
SECTIONS {
  .text.grouped : {
    *(.text.*cloudgate_simulators*)
    *(.text.*vsphere*)
    *(.text.*openstack*)
    *(.text.*gce*)
    *(.text.*cloudgate_storage*)
    *(.text.*cloudgate_routes*)
    *(.text.*cloudgate_instances*)
    *(.text.*cloudgate_loadbalancer*)
    *(.text.*cloudgate_controllers* .text.*k8s_openapi* .text.*kube_*)
    *(.text.*regex* .text.*aho_corasick*)
  }
} INSERT AFTER .text;
