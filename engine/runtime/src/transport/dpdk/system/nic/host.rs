//! Checks of the host, made before DPDK starts because its own errors name no cure.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use dpdk_shim::Interface;

use crate::transport::dpdk::DpdkError;
use crate::transport::dpdk::system::not_ready;

/// Huge pages for DPDK's own tables and the driver's rings.
const BASE_BYTES: usize = 64 << 20;

/// Checks that af_packet can carry packets of `mtu` bytes on an interface.
pub fn check_interface(name: &str, mtu: usize) -> Result<(), DpdkError> {
    let interface = Interface::find(name).map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            not_ready(format!("there is no interface {name}"), "choose one from `ip link`")
        }
        ErrorKind::PermissionDenied => not_ready(
            format!("this user may not open a packet socket on {name}"),
            "run as root, or with CAP_NET_RAW and CAP_NET_ADMIN",
        ),
        _ => not_ready(
            format!("no packet socket opens on {name}: {error}"),
            "use a kernel that has CONFIG_PACKET",
        ),
    })?;
    if interface.mtu < mtu {
        return Err(not_ready(
            format!("the MTU of {name} is {}, and the plan needs {mtu}", interface.mtu),
            format!("run `ip link set {name} mtu {mtu}`, or lower the plan's MTU"),
        ));
    }
    if !interface.up {
        return Err(not_ready(format!("{name} is down"), format!("run `ip link set {name} up`")));
    }
    Ok(())
}

/// Checks, in the file system at `root`, that DPDK can take a NIC and find memory for its pools.
pub fn check_pci(root: &Path, address: &str, pool_bytes: usize) -> Result<(), DpdkError> {
    let device = root.join("sys/bus/pci/devices").join(address);
    if !device.exists() {
        let cause = format!("there is no PCI device {address}");
        return Err(not_ready(cause, "choose one from `lspci -D`"));
    }
    let linked = |name| {
        let target = fs::read_link(device.join(name)).ok()?;
        Some(target.file_name()?.to_str()?.to_owned())
    };
    let driver = linked("driver").unwrap_or_else(|| "no driver".to_owned());
    if driver != "vfio-pci" {
        return Err(not_ready(
            format!("{address} is bound to {driver}, not to vfio-pci"),
            format!(
                "with the IOMMU on, run `modprobe vfio-pci` and `dpdk-devbind.py -b vfio-pci \
                 {address}`, which takes the port from the kernel"
            ),
        ));
    }
    if let Some(group) = linked("iommu_group") {
        check_group(root, address, &group)?;
    }
    let node = number(&device.join("numa_node"));
    check_huge_pages(root, node, BASE_BYTES + pool_bytes)
}

fn check_group(root: &Path, address: &str, group: &str) -> Result<(), DpdkError> {
    let opened = File::options().read(true).write(true).open(root.join("dev/vfio").join(group));
    match opened.map_err(|error| error.kind()) {
        Err(ErrorKind::PermissionDenied) => Err(not_ready(
            format!("this user may not open /dev/vfio/{group}, the IOMMU group of {address}"),
            "run as root, or give the user that file and raise `ulimit -l`",
        )),
        Err(ErrorKind::ResourceBusy) => Err(not_ready(
            format!("another process holds the IOMMU group of {address}"),
            format!("stop it (`fuser /dev/vfio/{group}` names it)"),
        )),
        // Without an IOMMU the file has another name, and DPDK finds it.
        _ => Ok(()),
    }
}

fn check_huge_pages(root: &Path, node: Option<usize>, bytes: usize) -> Result<(), DpdkError> {
    let dir = match node {
        Some(node) => format!("sys/devices/system/node/node{node}/hugepages"),
        None => "sys/kernel/mm/hugepages".to_owned(),
    };
    let free_bytes = |size: fs::DirEntry| {
        let name = size.file_name().into_string().ok()?;
        let kib: usize = name.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        Some(number(&size.path().join("free_hugepages"))? * (kib << 10))
    };
    let sizes = fs::read_dir(root.join(&dir)).into_iter().flatten().flatten();
    let free: usize = sizes.filter_map(free_bytes).sum();
    if free >= bytes {
        return Ok(());
    }
    let (free_mib, mib) = (free >> 20, bytes.div_ceil(1 << 20));
    Err(not_ready(
        format!("the NIC needs {mib} MiB of huge pages on its NUMA node, and {free_mib} are free"),
        format!("add {} to /{dir}/hugepages-2048kB/nr_hugepages", mib.div_ceil(2)),
    ))
}

/// The number in a file, unless it is negative, which sysfs uses for "none".
fn number(path: &Path) -> Option<usize> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn each_missing_step_is_named_until_the_host_is_ready() {
        let root = tempfile::tempdir().unwrap();
        let check = || check_pci(root.path(), "0000:17:00.0", 36 << 20);
        let says = |words: &str| {
            let message = check().unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        };
        let free_pages = |node: usize, pages: usize| {
            let dir = format!("sys/devices/system/node/node{node}/hugepages/hugepages-2048kB");
            fs::create_dir_all(root.path().join(&dir)).unwrap();
            fs::write(root.path().join(dir).join("free_hugepages"), pages.to_string()).unwrap();
        };
        says("no PCI device 0000:17:00.0");

        let device = root.path().join("sys/bus/pci/devices/0000:17:00.0");
        fs::create_dir_all(&device).unwrap();
        fs::write(device.join("numa_node"), "1\n").unwrap();
        says("bound to no driver");
        symlink("../drivers/ice", device.join("driver")).unwrap();
        says("bound to ice, not to vfio-pci");

        fs::remove_file(device.join("driver")).unwrap();
        symlink("../drivers/vfio-pci", device.join("driver")).unwrap();
        free_pages(0, 1024);
        free_pages(1, 49);
        says("needs 100 MiB of huge pages on its NUMA node, and 98 are free");
        says("node1/hugepages/hugepages-2048kB/nr_hugepages");
        free_pages(1, 50);
        assert_eq!(check(), Ok(()));
    }
}
