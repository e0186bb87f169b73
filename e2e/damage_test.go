package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/e2e/rig"
	"github.com/batchd/batchd/server/raftlog"
)

// backupOf takes a backup, and gives its header and a reader of the rest.
func backupOf(t *testing.T, c *rig.Cluster) (*api.BackupHeader, *bufio.Reader) {
	t.Helper()
	unzipped, err := gzip.NewReader(strings.NewReader(c.Admin.Try("cluster", "backup", "-").Stdout))
	want(t, "error", err, nil)
	header, rest := &api.BackupHeader{}, bufio.NewReader(unzipped)
	want(t, "error", protodelim.UnmarshalFrom(rest, header), nil)
	return header, rest
}

// foundingOf gives the keys of a cluster that has no history yet.
func foundingOf(t *testing.T, c *rig.Cluster) *api.Founding {
	t.Helper()
	_, rest := backupOf(t, c)
	state := &api.SnapshotHeader{}
	want(t, "error", protodelim.UnmarshalFrom(rest, state), nil)
	return state.Founding
}

// awaitArchived waits until that many finished jobs are in the history alone.
func awaitArchived(t *testing.T, c *rig.Cluster, n uint64) {
	c.Await("finished jobs to leave the state", func() bool {
		header, _ := backupOf(t, c)
		return header.HistoryNumber >= n
	})
}

func rewrite(t *testing.T, path string, change func([]byte) []byte) (undo func()) {
	t.Helper()
	sound, err := os.ReadFile(path)
	want(t, "error", err, nil)
	changed := change(bytes.Clone(sound))
	want(t, path+" was changed", bytes.Equal(changed, sound), false)
	want(t, "error", os.WriteFile(path, changed, 0o600), nil)
	return func() { want(t, "error", os.WriteFile(path, sound, 0o600), nil) }
}

// misspell changes one letter of a word wherever a file has it, which leaves the file well-formed.
func misspell(word string) func([]byte) []byte {
	return func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(word), []byte("X"+word[1:])) }
}

func zeroPages(data []byte) []byte {
	clear(data[2*os.Getpagesize():])
	return data
}

func TestDamagedFilesAreNamedAtStart(t *testing.T) {
	c, _ := oneNode(t, 1)
	server := c.Servers[0]
	c.User.Submit("true", "--wait")
	awaitArchived(t, c, 1)
	held := c.User.Submit("echo precious", "--hold")
	server.Kill()
	cut := func(length int) func([]byte) []byte { return func(data []byte) []byte { return data[:length] } }
	for name, changes := range map[string][]func([]byte) []byte{
		"raft/log.db": {misspell("precious"), zeroPages, cut(3 * os.Getpagesize()), cut(100), cut(0)},
		"history.db":  {zeroPages, cut(3 * os.Getpagesize()), cut(100)},
		"credentials": {cut(100), cut(0)},
	} {
		path := filepath.Join(server.DataDir, name)
		for _, change := range changes {
			undo := rewrite(t, path, change)
			wantRefusal(t, server.Fail(), path, "damaged", "batchd cluster recover")
			undo()
		}
	}
	credentials := filepath.Join(server.DataDir, "credentials")
	want(t, "error", os.Rename(credentials, credentials+".away"), nil)
	wantRefusal(t, server.Fail(), credentials, "missing")
	want(t, "error", os.Rename(credentials+".away", credentials), nil)
	server.Start()
	wantText(t, c.User.Run("status", "--script", held), "echo precious")
}

func TestRecoveryKeepsWhatDamageLeft(t *testing.T) {
	c := heads(t, 1)
	c.AddAgent("n1", "--cpus", "1")
	server := c.Servers[0]
	spoilt, sound := c.User.Submit("true", "--wait", "--name", "spoilt"), c.User.Submit("true", "--wait")
	awaitArchived(t, c, 2)
	before, after := c.User.Submit(recordID, "--hold"), c.User.Submit("echo precious", "--hold")
	server.Kill()
	rewrite(t, filepath.Join(server.DataDir, "history.db"), misspell("spoilt"))
	server.Start()
	wantRefusal(t, c.User.Try("status", spoilt), "history.db is damaged", "batchd cluster recover")
	wantRefusal(t, c.Admin.Try("cluster", "backup", "backup"), "history.db is damaged")
	want(t, "a backup was left", c.Exists("backup"), false)

	server.Kill()
	rewrite(t, filepath.Join(server.DataDir, "raft/log.db"), misspell("precious"))
	wantText(t, doAsPageSays(t, c, toRecover), "log.db is damaged", "is lost", "the records of 1 finished jobs")
	awaitAllHeard(c)
	doAsPageSays(t, c, toGoOn)
	wantRefusal(t, c.User.Try("status", after), "no record of job "+after, "recovered")
	c.User.Run("release", before)
	next := c.User.Submit(recordID, "--wait", "--after-ok", sound, "--after-ok", before)
	awaitArchived(t, c, 3)
	var completed []string
	for _, job := range c.User.Jobs("--state", "completed") {
		completed = append(completed, job.ID)
	}
	wantLines(t, completed, sound, before, next)
}

func TestDamagedSnapshotsAreNamed(t *testing.T) {
	c := heads(t, 1, "--snapshot-bytes", "1K")
	server := c.Servers[0]
	var snapshots []string
	c.Await("two snapshots", func() bool {
		c.User.Env("PADDING="+strings.Repeat("x", 4000)).Submit("echo precious", "--hold")
		snapshots, _ = filepath.Glob(filepath.Join(server.DataDir, "raft/snapshots/*[0-9]/state.bin"))
		return len(snapshots) == 2
	})
	server.Terminate()
	snapshots, _ = filepath.Glob(filepath.Join(server.DataDir, "raft/snapshots/*[0-9]/state.bin"))
	for _, path := range snapshots {
		rewrite(t, path, misspell("head1"))
	}
	wantRefusal(t, server.Fail(), "raft/snapshots/", "damaged", "batchd cluster restore")
	wantRefusal(t, c.Admin.Try("cluster", "recover", "--data-dir", server.DataDir), "nothing can be recovered", "batchd cluster restore")
}

func TestDeletedHistoryIsFetchedFromTheOthers(t *testing.T) {
	c := heads(t, 3, "--snapshot-bytes", "1K")
	c.AddAgent("n1", "--cpus", "1")
	id := c.User.Submit("echo precious", "--wait")
	awaitArchived(t, c, 1)
	second := c.Servers[1]
	second.Kill()
	want(t, "error", os.Remove(filepath.Join(second.DataDir, "history.db")), nil)
	second.Start()
	c.AwaitVoter(second)
	elect(c, second)
	wantText(t, c.User.Run("status", "--script", id), "echo precious")
}

func TestNewerFormatsAreRefusedByName(t *testing.T) {
	c := cluster(t, 1)
	server := c.Servers[0]
	const newer, refusal = api.Format + 1, "run a newer batchd"
	header, rest := backupOf(t, c)
	server.Kill()

	var backup bytes.Buffer
	zipped := gzip.NewWriter(&backup)
	header.Format = newer
	_, _ = protodelim.MarshalTo(zipped, header)
	_, _ = io.Copy(zipped, rest)
	want(t, "error", zipped.Close(), nil)
	wantRefusal(t, c.Admin.Try("cluster", "restore", "--dry-run", c.Write("newer.backup", backup.String())), "newer.backup has format", refusal)

	credentials := credentialsOf(t, server)
	credentials.Format = newer
	storeCredentials(t, server, credentials)
	wantRefusal(t, server.Fail(), "credentials has format", refusal)
	credentials.Format = api.Format
	storeCredentials(t, server, credentials)

	setHistoryFormat := func(format uint64) {
		db, err := bolt.Open(filepath.Join(server.DataDir, "history.db"), 0o600, nil)
		want(t, "error", err, nil)
		defer db.Close()
		want(t, "error", db.Update(func(tx *bolt.Tx) error {
			return tx.Bucket([]byte("meta")).Put([]byte("format"), binary.AppendUvarint(nil, format))
		}), nil)
	}
	setHistoryFormat(newer)
	wantRefusal(t, server.Fail(), "history.db has format", refusal)
	wantRefusal(t, c.Admin.Try("cluster", "recover", "--data-dir", server.DataDir), "history.db has format", refusal)
	setHistoryFormat(api.Format)

	store, err := raftlog.Open(filepath.Join(server.DataDir, "raft"), slog.Default())
	want(t, "error", err, nil)
	var entry raft.Log
	last, _ := store.LastIndex()
	want(t, "error", store.GetLog(last, &entry), nil)
	entry.Index, entry.Type = last+1, raft.LogCommand
	entry.Data, _ = proto.Marshal(&api.Entry{Format: newer})
	want(t, "error", store.StoreLog(&entry), nil)
	want(t, "error", store.Close(), nil)
	wantText(t, server.Fail().Stderr, "the Raft log has format", refusal)
	wantRefusal(t, c.Admin.Try("cluster", "recover", "--data-dir", server.DataDir), "the Raft log has format", refusal)

	dir := filepath.Join(server.DataDir, "raft")
	want(t, "error", os.RemoveAll(dir), nil)
	want(t, "error", raftlog.Create(dir, 1, raft.Server{ID: "id", Address: "address"}, func(w io.Writer) error {
		_, err := protodelim.MarshalTo(w, &api.SnapshotHeader{Format: newer})
		return err
	}), nil)
	wantText(t, server.Fail().Stderr, "the snapshot has format", refusal)
}
