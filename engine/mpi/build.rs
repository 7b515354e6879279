//! Compiles `src/calls.c` against the system's MPI, and links both.

fn main() {
    println!("cargo::rerun-if-changed=src/calls.c");
    for variable in ["MPICC", "MPI_PKG_CONFIG", "CRAY_MPICH_DIR"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    let Ok(mpi) = build_probe_mpi::probe() else {
        return println!(
            "cargo::error=the feature `mpi` needs an MPI library: load its module, install libopenmpi-dev, \
             or name its compiler wrapper in MPICC"
        );
    };
    cc::Build::new().file("src/calls.c").includes(&mpi.include_paths).compile("engine_mpi_calls");
    mpi.lib_paths.iter().for_each(|path| println!("cargo::rustc-link-search=native={}", path.display()));
    mpi.libs.iter().for_each(|name| println!("cargo::rustc-link-lib={name}"));
}
