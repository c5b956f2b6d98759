//! Generates the sys layer from the installed DPDK's headers.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "system")]
    if let Err(cause) = system::build() {
        println!(
            "cargo::error={}. Install DPDK 22.11 or later and clang (Debian: apt-get install \
             libdpdk-dev clang pkg-config), or build without the `dpdk` feature.",
            cause.split_whitespace().collect::<Vec<_>>().join(" ")
        );
    }
}

#[cfg(feature = "system")]
mod system {
    use std::path::PathBuf;
    use std::process::Command;
    use std::{env, panic};

    /// DPDK's functions that Rust calls directly. Whatever touches one of DPDK's structs is in C.
    const FUNCTIONS: &[&str] = &[
        "shim_.*",
        "rte_eal_(init|get_runtime_dir|hotplug_add)",
        "rte_eth_dev_(get_port_by_name|socket_id|start)",
        "rte_pktmbuf_(pool_create|free_bulk)",
        "rte_thread_(register|unregister)",
    ];

    pub fn build() -> Result<(), String> {
        println!("cargo::rerun-if-changed=c");
        for variable in ["PKG_CONFIG", "PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"] {
            println!("cargo::rerun-if-env-changed={variable}");
        }
        let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
        // The raw flags, because DPDK's headers need `-include rte_config.h` and `-march`.
        let mut cflags = pkg_config("--cflags")?;
        cflags.extend(["-D_GNU_SOURCE", "-DALLOW_EXPERIMENTAL_API"].map(String::from));

        // bindgen panics when it cannot load libclang.
        let bindings = panic::catch_unwind(|| {
            bindgen::builder()
                .header("c/shim.h")
                .clang_args(&cflags)
                .allowlist_function(FUNCTIONS.join("|"))
                .allowlist_var("SHIM_.*|RTE_PKTMBUF_HEADROOM")
                .blocklist_type("rte_mbuf|rte_mempool")
                .allowlist_recursively(false)
                .allowlist_type("shim_.*")
                .derive_debug(false)
                .generate_comments(false)
                .wrap_static_fns(true)
                .wrap_static_fns_path(out.join("inline"))
                .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
                .generate()
        });
        bindings
            .map_err(|_| "libclang cannot be loaded")?
            .map_err(|error| format!("clang cannot read DPDK's headers: {error}"))?
            .write_to_file(out.join("sys.rs"))
            .map_err(|error| format!("the bindings cannot be written: {error}"))?;

        cc::Build::new()
            .files([PathBuf::from("c/control.c"), out.join("inline.c")])
            .include(".")
            .flags(&cflags)
            .opt_level(3)
            .try_compile("dpdk_shim")
            .map_err(|error| format!("the C accessors do not compile: {error}"))?;

        for flag in pkg_config("--libs")? {
            if let Some(dir) = flag.strip_prefix("-L") {
                println!("cargo::rustc-link-search=native={dir}");
            } else if let Some(library) = flag.strip_prefix("-l") {
                println!("cargo::rustc-link-lib={library}");
            }
        }
        Ok(())
    }

    fn pkg_config(query: &str) -> Result<Vec<String>, String> {
        let output = Command::new(env::var_os("PKG_CONFIG").unwrap_or("pkg-config".into()))
            .args([query, "libdpdk >= 22.11"])
            .output()
            .map_err(|error| format!("pkg-config cannot be run: {error}"))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(format!("pkg-config finds no usable libdpdk ({})", said.trim()));
        }
        Ok(String::from_utf8_lossy(&output.stdout).split_whitespace().map(String::from).collect())
    }
}
