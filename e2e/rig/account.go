package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// Account is a user that clients can run as.
type Account struct {
	Name     string
	UID, GID int
}

// Alice and Bob exist for the daemons of an Isolated cluster, and for nothing else on the machine.
var (
	Alice = Account{"alice", 61001, 61001}
	Bob   = Account{"bob", 61002, 61002}
)

// Nobody is the one ordinary user that every machine has.
var Nobody = Account{"nobody", 65534, 65534}

// Alice is also in the groups physics and gpu. Her clients are not, so a job can only have them from its node.
const (
	privateUsers  = "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\nalice:x:61001:61001::%s:/bin/sh\nbob:x:61002:61002::%s:/bin/sh\n"
	privateGroups = "root:x:0:\nnogroup:x:65534:\nalice:x:61001:\nbob:x:61002:\nphysics:x:61101:alice\ngpu:x:61102:alice\n"
)

var (
	probeOnce sync.Once
	isolated  bool
)

// Isolated reports whether daemons get mount namespaces, which takes root with its full powers.
// Only then do Alice, Bob, Options.Hosts and Daemon.Mounts work.
func Isolated() bool {
	probeOnce.Do(func() {
		isolated = os.Geteuid() == 0 && exec.Command("unshare", "--mount", "--net", "--uts", "mount", "--bind", "/etc/passwd", "/etc/passwd").Run() == nil
	})
	return isolated
}

func self() Account {
	account := Account{strconv.Itoa(os.Geteuid()), os.Geteuid(), os.Getegid()}
	if name, err := exec.Command("id", "-un").Output(); err == nil {
		account.Name = strings.TrimSpace(string(name))
	}
	return account
}

// Home is the directory that an account's clients have as HOME.
func (c *Cluster) Home(account Account) string { return filepath.Join(c.Dir, "home", account.Name) }

// makeAccounts prepares the users and gives the ordinary one.
func (c *Cluster) makeAccounts() Account {
	c.t.Helper()
	users := []Account{c.Admin.Account}
	switch {
	case Isolated():
		users = append(users, Nobody, Bob, Alice)
		c.Write("../etc/passwd", fmt.Sprintf(privateUsers, c.Home(Alice), c.Home(Bob)))
		c.Write("../etc/group", privateGroups)
	case os.Geteuid() == 0:
		users = append(users, Nobody)
	}
	for _, user := range users {
		c.mkdir(c.Home(user))
		c.check(os.Chown(c.Home(user), user.UID, user.GID))
		c.check(os.Chmod(c.Home(user), 0o700))
	}
	return users[len(users)-1]
}

// attributes make a process run as the account, and die with this one.
func (a Account) attributes() *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if a.UID != os.Geteuid() {
		attributes.Credential = &syscall.Credential{Uid: uint32(a.UID), Gid: uint32(a.GID)}
	}
	return attributes
}
