"""The libraries that the benchmarks compare, and how each is started."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS", "/tmp/peers"))
TESTBED, RSH = str(HERE / "testbed"), str(HERE / "testbed-rsh")
# A greater share of the best peer's time is a loss.
BEHIND = 1.05


@dataclass
class Mpi:
    name: str
    compiler: str
    launcher: list[str]
    style: str
    env: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def tresse(path: str) -> "Mpi":
        return Mpi("tresse", "mpicc.mpich", [path, "run"], "tresse")

    def prefix(self, tresse: str) -> list[str]:
        """What goes before a program of another ABI, to put it on this library."""
        homes = {"openmpi4": "openmpi", "openmpi5": PEERS / "openmpi5", "ompi5+ucx": PEERS / "openmpi5", "mpich4": "mpich"}
        homes |= {"mpich5": PEERS / "mpich5", "intel": PEERS / "intel", "standard": PEERS / "mpich5/lib/libmpi_abi.so.1"}
        return [tresse, "exec", "--on", str(homes[self.name])] if self.name in homes else []

    def binary(self, probe: str, *flags: str) -> str:
        """Builds a probe in C, or one whose name ends in `.F90`."""
        is_fortran = probe.endswith(".F90")
        source = HERE / "probes" / (probe if is_fortran else f"{probe}.c")
        fortran = [self.compiler.replace("mpicc", "mpifort"), "-fallow-argument-mismatch", "-ffree-line-length-none"]
        compiler = [*(fortran if is_fortran else [self.compiler]), *flags]
        built = PEERS / "built" / f"{probe}{''.join(flags)}-{self.compiler.replace('/', '_')}"
        if not built.exists() or built.stat().st_mtime < source.stat().st_mtime:
            built.parent.mkdir(parents=True, exist_ok=True)
            env = os.environ | {"OMPI_CC": "gcc", "MPICH_CC": "gcc"}
            subprocess.run([*compiler, "-O2", "-w", source, "-o", built], check=True, env=env)
        return str(built)

    def placement(self, ranks: int, hosts: list[str]) -> list[str]:
        crowded, listed = ranks > (os.cpu_count() or 1), ",".join(hosts)
        if self.style == "tresse":
            return ["--hosts", listed, "--rsh", RSH] if hosts else []
        if self.style == "hydra":
            if hosts:
                return ["-launcher", "ssh", "-launcher-exec", RSH, "-hosts", listed, "-genv", "UCX_TLS", "tcp,self"]
            return [] if crowded else ["-bind-to", "hwthread"]
        if hosts:
            agent = ["--mca", "plm_rsh_agent", RSH, "--mca", "plm_rsh_no_tree_spawn", "1"]
            if ranks > len(hosts):
                listed = ",".join(f"{host}:{ranks // len(hosts)}" for host in hosts)
                agent += ["--mca", "mpi_yield_when_idle", "1"]
            return [*agent, "--host", listed, "--bind-to", "none", "-x", "UCX_TLS=tcp,self"]
        return ["--use-hwthread-cpus", "--oversubscribe", "--bind-to", "none" if crowded else "hwthread"]


def peers(names: str | None) -> list[Mpi]:
    root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    ompi, mpich, intel = (str(PEERS / name) for name in ("openmpi5", "mpich5", "intel"))
    ucx = ["--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any"]
    intel_env = {"I_MPI_ROOT": intel, "LD_LIBRARY_PATH": f"{intel}/lib", "PATH": f"{intel}/bin:{os.environ['PATH']}"}
    every = [
        Mpi("openmpi4", "mpicc.openmpi", ["mpirun.openmpi"], "openmpi", root),
        Mpi("openmpi5", f"{ompi}/bin/mpicc", [f"{ompi}/bin/mpirun", "--mca", "pml", "ob1"], "openmpi", root),
        Mpi("ompi5+ucx", f"{ompi}/bin/mpicc", [f"{ompi}/bin/mpirun", *ucx], "openmpi", root),
        Mpi("mpich4", "mpicc.mpich", ["mpiexec.mpich"], "hydra"),
        Mpi("mpich5", f"{mpich}/bin/mpicc", [f"{mpich}/bin/mpiexec"], "hydra", {"LD_LIBRARY_PATH": f"{mpich}/lib"}),
        Mpi("intel", f"{mpich}/bin/mpicc", [f"{intel}/bin/mpiexec"], "hydra", intel_env | {"I_MPI_FABRICS": "shm"}),
    ]
    return [mpi for mpi in every if not names or mpi.name in names.split(",")]
