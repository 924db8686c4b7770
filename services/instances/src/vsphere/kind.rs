//! A VM's instance type, spelt as stock spells it, since node selectors depend on it.

use cloudgate_vsphere::vm::Vm;

/// Guest IDs without `Guest`. Stock knows no others, however common.
const NAMED_AS_THEY_ARE: &str = "asianux3 asianux3_64 asianux4 asianux4_64 asianux5_64 asianux7_64 centos centos64 \
    centos6 centos6_64 centos7 centos7_64 debian4 debian4_64 debian5 debian5_64 debian6 debian6_64 debian7 \
    debian7_64 debian8 debian8_64 debian9 debian9_64 debian10 debian10_64 dos eComStation eComStation2 mandrake \
    netware4 netware5 netware6 nld9 oes openServer5 openServer6 oracleLinux6 oracleLinux6_64 oracleLinux7 \
    oracleLinux7_64 os2 other rhel2 rhel3 rhel3_64 rhel4 rhel4_64 rhel5 rhel5_64 rhel6 rhel6_64 rhel7 rhel7_64 \
    rhel8_64 rhel9_64 rhel10_64 sjds sles sles64 sles10 sles10_64 sles11 sles11_64 sles12 sles12_64 solaris6 \
    solaris7 solaris8 solaris9 solaris10 solaris10_64 solaris11_64 vmkernel vmkernel5 vmkernel6 vmkernel65";
const NAMED_IN_LOWER_CASE: &str = "unixWare7 win2000AdvServ win2000Pro win2000Serv win31 win95 win98 windowsHyperV \
    winMe winNetBusiness winNetWeb winNT winXPHome";
/// Each also with `64`, and named in lower case.
const OF_BOTH_WIDTHS: &str = "darwin fedora freebsd mandriva opensuse suse turboLinux ubuntu winLonghorn \
    winNetDatacenter winNetEnterprise winNetStandard winVista winXPPro";
const RENAMED: [(&str, &str); 13] = [
    ("coreos", "coreos64"),
    (
        "darwin",
        "darwin10 darwin10_64 darwin11 darwin11_64 darwin12_64 darwin13_64 darwin14_64 darwin15_64 darwin16_64",
    ),
    (
        "linux",
        "genericLinux otherLinux otherLinux64 other24xLinux other24xLinux64 other26xLinux other26xLinux64",
    ),
    ("linux", "other3xLinux other3xLinux64"),
    ("oracleLinux", "oracleLinux oracleLinux64"),
    ("photon", "vmwarePhoton64"),
    ("rhel", "redhat"),
    ("win7", "windows7 windows7_64"),
    ("win7server", "windows7Server64"),
    ("win8", "windows8 windows8_64"),
    ("win8server", "windows8Server64"),
    ("win10", "windows9 windows9_64"),
    ("win10server", "windows9Server64"),
];

pub fn of(vm: &Vm) -> String {
    format!("vsphere-vm.cpu-{}.mem-{}gb.os-{}", vm.cpus, vm.mebibytes / 1024, system(&vm.guest_id))
}

fn system(guest_id: &str) -> String {
    let id =
        if guest_id == "otherGuest64" { "other" } else { guest_id.strip_suffix("Guest").unwrap_or_default() };
    let has = |list: &str, id: &str| list.split(' ').any(|known| known == id);
    let narrow = id.strip_suffix("64").unwrap_or(id);
    if has(NAMED_AS_THEY_ARE, id) {
        id.trim_end_matches("_64").into()
    } else if has(NAMED_IN_LOWER_CASE, id) || has(OF_BOTH_WIDTHS, narrow) {
        narrow.to_ascii_lowercase()
    } else {
        RENAMED.iter().find(|(_, ids)| has(ids, id)).map_or("unknown", |(name, _)| name).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_has_stocks_name() {
        for (id, name) in [
            ("ubuntu64Guest", "ubuntu"),
            ("centos64Guest", "centos64"),
            ("rhel9_64Guest", "rhel9"),
            ("otherGuest64", "other"),
            ("other3xLinux64Guest", "linux"),
            ("vmwarePhoton64Guest", "photon"),
            ("windows9Server64Guest", "win10server"),
            ("winXPPro64Guest", "winxppro"),
            ("debian12_64Guest", "unknown"),
            ("", "unknown"),
        ] {
            assert_eq!(system(id), name, "{id}");
        }
    }
}
