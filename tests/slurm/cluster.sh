#!/usr/bin/env bash
# Runs a command beside a one-node SLURM cluster with four pretend GPUs.
# The cluster lives in namespaces of its own: it has only loopback, changes nothing in /etc, and ends with the command.
set -euo pipefail

if [[ $$ != 1 ]]; then
    PATH=$PATH:/usr/sbin:/sbin
    for program in slurmctld slurmd sbatch munged ip; do
        if ! command -v $program > /dev/null; then
            echo "$program is missing. On Debian: apt-get install slurmctld slurmd slurm-client munge iproute2" >&2
            exit 1
        fi
    done
    [[ $EUID == 0 ]] || { echo "Making namespaces and device files takes root. Use a container or sudo." >&2; exit 1; }
    exec unshare --net --uts --mount --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi

hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with a single address, name lookup fails

# The jobstep plugin drops SLURM_CONF, so the files must be in the default place.
home=/etc/slurm
mount -t tmpfs -o mode=755 tmpfs $home
mkdir $home/state $home/spool
for gpu in 0 1 2 3; do mknod $home/gpu$gpu c 1 3; done
echo "Name=gpu File=$home/gpu[0-3]" > $home/gres.conf
cat > $home/slurm.conf << CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.sock
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
MinJobAge=3600
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=16 RealMemory=64000 Gres=gpu:4
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=cards Nodes=ALL State=UP
PartitionName=cores Nodes=ALL State=UP
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
CONF

(umask 077 && head -c 128 /dev/urandom > $home/munge.key)
munged --force --socket=$home/munge.sock --key-file=$home/munge.key --pid-file=$home/munge.pid \
    --log-file=$home/munge.log --seed-file=$home/munge.seed
slurmctld
slurmd
for _ in {1..60}; do
    if [[ $(sinfo --noheader --format=%T) == idle ]]; then
        "$@"
        exit
    fi
    sleep 1
done
tail $home/*.log >&2
exit 1
