"""A real Slurm of one node on loopback, with its own files and ports, and four fake GPUs.

Without Slurm on the PATH, Debian's packages are unpacked into a cache, which starts no service.
"""

import fcntl
import getpass
import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.waiting import eventually

PACKAGES = ("slurmctld", "slurmd", "slurm-client")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "paceline-tests" / "slurm"
CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/none
CredType=cred/none
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
KillWait=10
MessageTimeout=30
GresTypes=gpu
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=1 RealMemory=1000 Gres=gpu:h100:4
PartitionName=main Nodes=node Default=YES PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2
PartitionName=closed Nodes=node State=DOWN
"""
GPUS = "NodeName=node Name=gpu Type=h100 File=/dev/null,/dev/zero,/dev/full,/dev/urandom\n"


class Slurm:
    def __init__(self, variables):
        self.variables = variables
        """What a program needs in its environment to use this cluster."""

    def run(self, *command):
        env = os.environ | self.variables
        return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    def jobs(self):
        """The state of each that has not ended, by its number."""
        return dict(line.split() for line in self.run("squeue", "--noheader", "--format=%i %T").splitlines())

    def clear(self):
        if ids := list(self.jobs()):
            self.run("scancel", *ids)
            eventually(lambda: not self.jobs())


@contextmanager
def running_slurm(folder):
    root = unpacked() if not shutil.which("slurmctld") else None
    variables = {"SLURM_CONF": str(folder / "slurm.conf")}
    config, node = CONFIG.format(ports=free_ports(2), user=getpass.getuser(), folder=folder), ["-N", "node"]
    if root:
        (plugins,) = root.glob("usr/lib/*/slurm-wlm")
        variables["PATH"] = f"{root}/usr/bin:{root}/usr/sbin:{os.environ['PATH']}"
        variables["LD_LIBRARY_PATH"] = f"{plugins}:{plugins.parent}"
        config += f"PluginDir={plugins}\n"
        node += ["-d", str(root / "usr/sbin/slurmstepd")]
    (folder / "slurm.conf").write_text(config)
    (folder / "gres.conf").write_text(GPUS)
    for name in ("state", "spool"):
        (folder / name).mkdir()
    slurm = Slurm(variables)
    with ExitStack() as stack:
        daemons = []
        for program, *arguments in (["slurmctld"], ["slurmd", *node]):
            log = stack.enter_context((folder / f"{program}.log").open("w"))
            command = [*on_loopback(), program, "-D", *arguments]
            daemons.append(subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log))
            stack.enter_context(daemons[-1])
            stack.callback(daemons[-1].kill)
            eventually(lambda: all_run(daemons, folder) and is_listening(config, len(daemons) - 1))
        eventually(
            lambda: all_run(daemons, folder) and slurm.run("sinfo", "-h", "-p", "main", "-o", "%t") == "idle"
        )
        stack.callback(slurm.clear)
        yield slurm


def all_run(daemons, folder):
    assert all(each.poll() is None for each in daemons), [path.read_text() for path in folder.glob("*.log")]
    return True


def is_listening(config, index):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(re.findall(r"Port=(\d+)", config)[index]))) == 0


def on_loopback():
    """The daemons trust anyone, and listen at the address of the machine's name. Give them a safe name."""
    if socket.gethostbyname(socket.gethostname()) == "127.0.0.1":
        return []
    as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    return ["unshare", *as_user, "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def unpacked():
    assert shutil.which("apt-get"), "This test needs Slurm's slurmctld, slurmd and sbatch on the PATH."
    root, work = CACHE / "root", CACHE / "apt"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            shutil.rmtree(work, ignore_errors=True)
            for name in ("lists/partial", "cache/archives/partial"):
                (work / name).mkdir(parents=True)
            own = {"Dir::State::Lists": work / "lists", "Dir::Cache": work / "cache", "Debug::NoLocking": 1}
            own["APT::Sandbox::User"] = getpass.getuser()
            apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in own.items())]
            subprocess.run([*apt, "update"], check=True)
            subprocess.run(
                [*apt, "install", "--download-only", "--no-install-recommends", *PACKAGES], check=True
            )
            for package in (work / "cache/archives").glob("*.deb"):
                subprocess.run(["dpkg", "--extract", package, work / "root"], check=True)
            for program in (work / "root").glob("usr/sbin/*-wlm"):  # Installing would link these names.
                program.rename(program.with_name(program.name.removesuffix("-wlm")))
            (work / "root").rename(root)
            shutil.rmtree(work)
    return root
