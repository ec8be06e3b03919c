"""A real Slurm cluster of two nodes, which lives in namespaces of its own.

Each node has its own network, host name, /dev/shm and /var/tmp, so its brokers and simulated GPUs
are its alone. The nodes share a bridge and a process namespace, whose end ends everything."""

import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

from harness.broker import GIB
from harness.product import PREFIX, require
from harness.waiting import read_line, wait_until

ADDRESSES = {"head": "10.0.0.1", "node1": "10.0.0.2", "node2": "10.0.0.3"}
NODES = ("node1", "node2")
GPUS = 4
SHARDS_PER_GPU = 4
SIMULATOR = PREFIX / "lib/aga/sim"
PROGRAMS = ("slurmctld", "slurmd", "munged", "sbatch", "unshare", "nsenter", "ip")

SLURM_CONF = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/{proctrack}
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
KillWait=5
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu,shard
NodeName=node[1-2] CPUs=16 Gres=gpu:{gpus},shard:{shards}
PartitionName=all Nodes=ALL Default=YES State=UP
"""

# The shell reaps orphans until its input is closed.
HOLD = "echo ready; cat; :"


class Cluster:
    """`user` is a Broker that is never started: it lends its folder, environment and clean-up."""

    def __init__(self, user, proctrack):
        user.env["PATH"] += ":/usr/sbin"
        found = all(shutil.which(name, path=user.env["PATH"]) for name in PROGRAMS)
        require(found, "Slurm: apt install slurmctld slurmd munge iproute2")
        require(os.geteuid() == 0, "root, to run Slurm")
        allowed = user.run("unshare", "--net", "--mount", "true").returncode == 0
        require(allowed, "the right to make namespaces")

        self.user = user
        self.folder = user.folder
        self.hosts = {}
        user.env["SLURM_CONF"] = str(self.folder / "slurm.conf")
        del user.env["AGA_GPU_ALLOC_SERVER_PORT"]
        user.env |= {"AGA_SIM_MACHINE": "cards", "LD_LIBRARY_PATH": str(SIMULATOR)}
        self._configure(proctrack)
        self._add_head()
        for node in NODES:
            self._add_node(node)
        self._start_daemons()

    # Commands, on the head unless `on` names a node.

    def _entering(self, host):
        spaces = ("--net", "--uts", "--mount", "--pid")
        return ("nsenter", f"--target={self.hosts[host]}", *spaces, f"--wdns={self.folder}")

    def spawn(self, *command, on="head", **options):
        return self.user.spawn(*self._entering(on), *command, **options)

    def run(self, *command, on="head", **options):
        return self.user.run(*self._entering(on), *command, **options)

    def output(self, *command, on="head", **options):
        return self.user.output(*self._entering(on), *command, **options)

    # Jobs.

    def submit(self, *words, **options):
        return self.output("sbatch", "--parsable", *words, **options)

    def log(self, job):
        file = self.folder / f"slurm-{job}.out"
        return file.read_text() if file.exists() else ""

    def finish(self, job, deadline=600):
        """Waits for the job to end, and returns how it did."""

        def ended():
            state = self.output("squeue", "-h", "-t", "all", "-o", "%T", "-j", job)
            return state not in ("PENDING", "RUNNING", "COMPLETING") and state

        # Reading the log leaves the cores to the job, as running squeue again and again does not.
        log = self.folder / "slurmctld.log"
        wait_until(lambda: f"JobId={job} done" in log.read_text(), f"job {job} is done", deadline)
        return wait_until(ended, f"job {job} has ended")

    # What is on a node.

    def devices(self, node):
        """The simulator's account of its GPUs, in Slurm's order."""
        return json.loads(self.output(SIMULATOR / "aga-sim", "show", "cards", on=node))["gpus"]

    def uuids(self, node):
        return [gpu["uuid"] for gpu in self.devices(node)]

    def status(self, node, job=None):
        """Of the node's broker, or of a job's own."""
        env = {"SLURM_JOB_ID": job} if job else {}
        return json.loads(self.output("gpu_assigner", "status", "--json", on=node, env=env))

    def names(self, node):
        """The brokers, locks and holder sockets on a node: see src/wire/names.h."""
        sockets = Path(f"/proc/{self.hosts[node]}/net/unix").read_text().split()
        return {word for word in sockets if word.startswith("@aga/")}

    # Setting up.

    def _configure(self, proctrack):
        settings = {"folder": self.folder, "gpus": GPUS, "shards": GPUS * SHARDS_PER_GPU}
        (self.folder / "slurm.conf").write_text(SLURM_CONF.format(proctrack=proctrack, **settings))
        (self.folder / "gres.conf").write_text(
            f"Name=gpu File={self.folder}/nvidia[0-{GPUS - 1}] Flags=nvidia_gpu_env\n"
            f"Name=shard Count={GPUS * SHARDS_PER_GPU}\n"
        )
        for index in range(GPUS):
            os.mknod(self.folder / f"nvidia{index}", stat.S_IFCHR, Path(os.devnull).stat().st_rdev)
        hosts = {"localhost": "127.0.0.1", **ADDRESSES}
        (self.folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in hosts.items()))
        (self.folder / "munge.key").touch(0o600)
        (self.folder / "munge.key").write_bytes(os.urandom(128))

    def _add_host(self, name, *launcher):
        holder = self.user.spawn(*launcher, "--net", "--uts", "--mount", "sh", "-c", HOLD)
        read_line(holder.stdout)
        self.hosts[name] = int(Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text())
        self._shell(name, f"hostname {name}; ip link set lo up; mount --bind hosts /etc/hosts")
        self._shell(name, "mount -t tmpfs none /dev/shm; mount -t tmpfs none /var/tmp")

    def _shell(self, host, script):
        self.output("sh", "-ec", script, on=host)

    def _raise_network(self, host):
        self._shell(host, f"ip address add {ADDRESSES[host]}/24 dev lan; ip link set lan up")

    def _add_head(self):
        self._add_host("head", "unshare", "--pid", "--kill-child", "--mount-proc")
        self._shell("head", "ip link add lan type bridge")
        self._raise_network("head")

    def _add_node(self, node):
        self._add_host(node, *self._entering("head"), "unshare")
        self._shell(node, f"ip link add lan type veth peer name {node} netns 1")
        self._shell("head", f"ip link set {node} master lan up")
        self._raise_network(node)
        self.output(SIMULATOR / "aga-sim", "create", "cards", GPUS, 8 * GIB, on=node)

    def _start_daemons(self):
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "log-file": "log"}
        files["seed-file"] = "seed"
        flags = [f"--{flag}={self.folder}/munge.{name}" for flag, name in files.items()]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.output("munged", "--force", *flags)
        self.spawn("slurmctld", "-D", **quiet)
        for node in NODES:
            self.spawn("slurmd", "-D", on=node, **quiet)
        wait_until(
            lambda: self.run("sinfo", "-hN", "-o", "%t").stdout.split() == ["idle"] * len(NODES),
            "Slurm's nodes are up",
        )
