package server

import (
	"bufio"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm"
	"github.com/batchd/batchd/server/history"
)

const backupChunkBytes = 128 << 10

// Backup needs no lock: a view never changes, and neither does the history up to the jobs that have left that view.
func (b batchService) Backup(ctx context.Context, _ *api.BackupRequest, stream api.BatchBackupServerStream) error {
	t, u, err := b.operator(ctx)
	if err != nil {
		return err
	}
	view, err := t.read(ctx)
	if err != nil {
		return err
	}
	r := records{view, b.history}
	if err := r.complete(); err != nil {
		return err
	}
	b.log.Info("a backup is being taken", "by", u.name(), "on", u.Peer.Name)
	chunks := bufio.NewWriterSize(chunkWriter(stream.Send), backupChunkBytes)
	if err := r.writeBackup(chunks, b.history, *b.addresses.Load()); err != nil {
		return err
	}
	return chunks.Flush()
}

type chunkWriter func(*api.BackupChunk) error

func (send chunkWriter) Write(data []byte) (int, error) {
	return len(data), send(&api.BackupChunk{Data: data})
}

func (r records) writeBackup(to io.Writer, store *history.Store, servers []string) error {
	w, _ := gzip.NewWriterLevel(to, gzip.BestSpeed)
	header := &api.BackupHeader{Format: api.Format, Cluster: r.view.Founding.Name, TakenAtNs: time.Now().UnixNano(), HistoryNumber: r.view.Evicted, Servers: servers}
	if _, err := protodelim.MarshalTo(w, header); err != nil {
		return err
	}
	for written := uint64(0); written < header.HistoryNumber; {
		page, err := store.Page(written)
		if err != nil {
			return storeError(err)
		}
		page.Jobs = page.Jobs[:min(uint64(len(page.Jobs)), header.HistoryNumber-written)]
		written += uint64(len(page.Jobs))
		if _, err := protodelim.MarshalTo(w, page); err != nil {
			return err
		}
	}
	if err := r.view.WriteSnapshot(w); err != nil {
		return err
	}
	return w.Close()
}

// readBackup passes on the history of a backup, and gives its state. It reads
// the file twice, so that nothing is believed before the checksum at its end has been.
func readBackup(path string, store func(*api.HistoryPage) error) (*api.BackupHeader, *fsm.Machine, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the backup: %w", err)
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return nil, nil, fmt.Errorf("%s is not a file that batchd cluster backup wrote", path)
	}
	if _, err := io.Copy(io.Discard, unzipped); err != nil {
		return nil, nil, fmt.Errorf("the backup %s is damaged or cut short (%w): use another", path, err)
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, nil, fmt.Errorf("the backup must be a file, not a pipe: %w", err)
	}
	if err := unzipped.Reset(file); err != nil {
		return nil, nil, err
	}
	r, header := bufio.NewReader(unzipped), &api.BackupHeader{}
	if err := protodelim.UnmarshalFrom(r, header); err != nil || header.Cluster == "" || header.TakenAtNs == 0 {
		return nil, nil, fmt.Errorf("%s is not a file that batchd cluster backup wrote", path)
	}
	if err := api.CheckFormat("the backup "+path, header.Format); err != nil {
		return nil, nil, err
	}
	for read := uint64(0); read < header.HistoryNumber; {
		page := &api.HistoryPage{}
		if err := (protodelim.UnmarshalOptions{MaxSize: api.MaxMessageBytes}).UnmarshalFrom(r, page); err != nil {
			return nil, nil, fmt.Errorf("read the history in %s: %w", path, err)
		}
		read += uint64(len(page.Jobs))
		if err := store(page); err != nil {
			return nil, nil, err
		}
	}
	machine, err := fsm.ReadSnapshot(r)
	return header, machine, err
}
