package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Path makes a name in the work directory absolute. The methods below take names in the same way.
func (c *Cluster) Path(name string) string { return filepath.Join(c.Work, name) }

// Write makes a file that every user can read and run, and gives its path.
func (c *Cluster) Write(name, text string) string {
	c.t.Helper()
	path := c.Path(name)
	c.mkdir(filepath.Dir(path))
	// A child that is forked meanwhile would hold the file open, and running it would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	err := os.WriteFile(path, []byte(text), 0o755)
	syscall.ForkLock.RUnlock()
	c.check(err)
	c.check(os.Chmod(path, 0o755))
	return path
}

// Script writes a shell script and gives its path.
func (c *Cluster) Script(name, body string) string {
	c.t.Helper()
	return c.Write(name, "#!/bin/sh\n"+body+"\n")
}

// Mkdir makes a directory that every user can write in, and gives its path.
func (c *Cluster) Mkdir(name string) string {
	c.t.Helper()
	c.mkdir(c.Path(name))
	return c.Path(name)
}

func (c *Cluster) mkdir(path string) {
	c.t.Helper()
	if !exists(path) {
		c.mkdir(filepath.Dir(path))
		c.check(os.Mkdir(path, 0o777))
		c.check(os.Chmod(path, 0o777))
	}
}

// Remove deletes a file.
func (c *Cluster) Remove(name string) {
	c.t.Helper()
	c.check(os.Remove(c.Path(name)))
}

// Exists reports whether there is such a file.
func (c *Cluster) Exists(name string) bool { return exists(c.Path(name)) }

// Read gives a file's text, which is empty if there is no such file.
func (c *Cluster) Read(name string) string { return read(c.Path(name)) }

// Lines gives a file's complete lines.
func (c *Cluster) Lines(name string) []string {
	lines := strings.Split(c.Read(name), "\n")
	return lines[:len(lines)-1]
}

// AwaitLines waits until a file has at least n lines, and gives all that it has.
func (c *Cluster) AwaitLines(name string, n int) (lines []string) {
	c.t.Helper()
	c.Await(fmt.Sprintf("%d lines in %s", n, name), func() bool {
		lines = c.Lines(name)
		return len(lines) >= n
	})
	return lines
}

// Gate holds jobs until the test lets them go on. It is a file lock, so a
// waiting job costs no CPU, and is let go even if the test's process dies.
type Gate struct {
	cluster *Cluster
	file    *os.File
}

// Gate makes a closed gate.
func (c *Cluster) Gate() Gate {
	c.t.Helper()
	file, err := os.CreateTemp(c.Dir, "gate")
	c.check(err)
	c.t.Cleanup(func() { _ = file.Close() })
	c.check(file.Chmod(0o644))
	c.check(syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	return Gate{c, file}
}

// Wait is a shell command that returns once the gate is open.
func (g Gate) Wait() string { return "flock --shared " + g.file.Name() + " true" }

// Open lets all jobs pass, now and later.
func (g Gate) Open() {
	g.cluster.t.Helper()
	g.cluster.check(syscall.Flock(int(g.file.Fd()), syscall.LOCK_UN))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func read(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}
