package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

// Disk is a small file system that only one daemon has mounted.
type Disk struct {
	cluster *Cluster
	// filler is a file on it, as this process reaches it.
	filler string
}

// SmallDisk makes the data directory of a daemon that has not started a tmpfs of that size, such as 64m. It needs Isolated.
func (d *Daemon) SmallDisk(size string) Disk {
	c := d.cluster
	c.t.Helper()
	c.mkdir(d.DataDir)
	d.disk = c.hold(fmt.Sprintf("mount -t tmpfs -o size=%s,mode=711 tmpfs %s", size, d.DataDir), "--mount")
	return Disk{c, filepath.Join("/proc", strconv.Itoa(d.disk), "root", d.DataDir, "filler")}
}

// Path gives a file in the data directory, as this process reaches it.
func (d Disk) Path(name string) string { return filepath.Join(filepath.Dir(d.filler), name) }

// Fill takes every byte that is left.
func (d Disk) Fill() {
	d.cluster.t.Helper()
	file, err := os.OpenFile(d.filler, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	d.cluster.check(err)
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		d.cluster.check(err)
	}
}

// Free undoes Fill.
func (d Disk) Free() {
	d.cluster.t.Helper()
	d.cluster.check(os.Remove(d.filler))
}

// Move gives a daemon that is not running another address. It does not work with Options.Hosts.
func (d *Daemon) Move() {
	c := d.cluster
	d.Address = fmt.Sprintf("%s.%d:%d", c.subnet, 128+slices.Index(c.daemons, d), port)
	d.Args = append(d.Args, "--bind", d.Address)
}

// Running reports whether the daemon's process exists.
func (d *Daemon) Running() bool { return d.running() }

// Pid is the daemon's process.
func (d *Daemon) Pid() int { return d.cmd.Process.Pid }
