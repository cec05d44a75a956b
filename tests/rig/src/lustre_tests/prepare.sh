#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Makes a guest a node for Lustre's test framework, with a writable view of the tree in /run/lustre.
#
# usage: prepare.sh TREE DRIVER INTERFACES GUESTS LOAD_MODULES_REMOTE
set -eu

tree=/run/lustre

# usage: overlay LOWER TARGET
overlay() {
	mkdir -p "/run/layers$2"/{upper,work} "$2"
	mount -t overlay -o "lowerdir=$1,upperdir=/run/layers$2/upper,workdir=/run/layers$2/work" overlay "$2"
}

overlay "$1" $tree
overlay /etc /etc
# Unlike 9p, an overlay remembers that a file does not exist.
overlay /usr /usr
cp "$(dirname "$0")/remote.sh" /usr/sbin/remote.sh
cd $tree

rm -f lnet/klnds/*o2iblnd/ko2iblnd.ko
mkdir -p lnet/klnds/{,in-kernel-}o2iblnd
cp "$2" lnet/klnds/o2iblnd/ko2iblnd.ko
ln lnet/klnds/{,in-kernel-}o2iblnd/ko2iblnd.ko
mount -t tmpfs tmp /tmp
mount -t tmpfs mnt /mnt

# Libtool's wrappers would take most of an emulated guest's time.
cp lnet/utils/.libs/{lnetctl,lst} lnet/utils
cp lustre/utils/.libs/{lctl,lfs,mount.lustre} lustre/utils
ln -s $tree/lnet/utils/{lnetctl,lst} $tree/lustre/utils/lctl /usr/sbin
cp -d {lnet/utils/lnetconfig,lustre/utils}/.libs/*.so.* /run/lib

# usage: through_switch FROM TO   (the numbers of two interfaces of this guest)
through_switch() {
	local from to

	from=$(ip -4 -brief address show "eth$1" | grep -o '10[0-9.]*')
	to=$(ip -4 -brief address show "eth$2" | grep -o '10[0-9.]*')
	ip rule add pref 10 from "$from" to "$to" iif "eth$2" lookup local
	ip rule add pref 20 from "$from" to "$to" lookup "10$1"
	ip route add table "10$1" "$to" dev "eth$1"
}

# One rxe device of a node reaches another only over the wire.
if [ -e /sys/class/net/eth1 ]; then
	sysctl -q net.ipv4.conf.all.{accept_local,arp_ignore}=1
	ip rule add pref 30 lookup local
	ip rule delete pref 0
	through_switch 0 1
	through_switch 1 0
fi

# No udev runs here.
mkdir -p /etc/udev/rules.d /etc/modprobe.d
ln -sf /bin/true /usr/sbin/udevadm

# LNet asks for the socket driver in tests that add a tcp net.
cat >/usr/sbin/load-socklnd <<EOF
#!/bin/sh
[ "\$3" = ksocklnd ] && exec /sbin/insmod $tree/lnet/klnds/socklnd/ksocklnd.ko
EOF
chmod +x /usr/sbin/load-socklnd
echo /usr/sbin/load-socklnd >/proc/sys/kernel/modprobe

printf '%s\n' '127.0.0.1 localhost' '10.0.0.1 a' '10.0.0.2 b' '10.0.0.3 c' '10.0.0.4 d' >/etc/hosts
echo "options lnet networks=o2ib($3)" >/etc/modprobe.d/lustre.conf
hosts=(a b c d)
last=${hosts[$4 - 1]}
cat >lustre/tests/cfg/rig.sh <<EOF
export NETTYPE=o2ib FSTYPE=wbcfs PDSH=remote.sh LOAD_MODULES_REMOTE=$5
mds_HOST=${hosts[$4 > 1]} ost_HOST=${hosts[$4 > 2 ? 2 : $4 - 1]} ost2_HOST=$last
lst_CLIENTS=10.0.0.1 lst_SERVERS=10.0.0.2 smoke_DURATION=60
DEBUG_SIZE=4 RUNAS_ID=65534
. $tree/lustre/tests/cfg/local.sh
EOF

LC_ALL=C /bin/busybox nc -ll -p 514 -e /bin/dash </dev/null >/dev/null 2>&1 &
